package sinks

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/connector"
)

// batch identifies a run of records.
type batch struct {
	first, last string
	count       int
}

func batchOf(records []connector.Record) batch {
	return batch{records[0].DeduplicationID(), records[len(records)-1].DeduplicationID(), len(records)}
}

// call is the latest Send of an attempt.
type call struct {
	sink    Sink
	started time.Time
}

// delivery is the progress of one batch. It holds no records between attempts. The
// running attempt owns settled, haltedAt and err until it closes ended.
type delivery struct {
	*forwarder
	batch batch
	call  atomic.Pointer[call]
	ended chan struct{}

	settled  []bool // acked by the sink or by the dead-letter sink
	haltedAt int    // a rejected record that had nowhere to go, or -1
	err      error
}

// start begins an attempt. It runs apart from the handler so that the handler can
// report a silent broker without abandoning messages that the broker may yet store.
func (d *delivery) start(ctx context.Context, records []connector.Record) {
	d.ended = make(chan struct{})
	d.call.Store(&call{d.sink, time.Now()})
	go func() {
		defer close(d.ended)
		defer func() {
			if cause := recover(); cause != nil {
				d.err = fmt.Errorf("the sink panicked: %v\n%s", cause, debug.Stack())
			}
		}()
		d.err = d.attempt(ctx, records)
	}()
}

func (d *delivery) attempt(ctx context.Context, records []connector.Record) error {
	// Nothing after a halting record is sent until that record has been taken.
	if d.haltedAt >= 0 {
		if err := d.deliver(ctx, records[:d.haltedAt+1]); err != nil {
			return err
		}
		d.haltedAt = -1
	}
	return d.deliver(ctx, records)
}

// deliver sends the records that are not settled yet.
func (d *delivery) deliver(ctx context.Context, records []connector.Record) (err error) {
	pending := d.pending(len(records))
	if len(pending) == 0 {
		return nil
	}
	ctx, trace, end := d.startSpan(ctx, d.sink, len(pending))
	defer func() { end(err) }()

	var halt error
	for limit := len(records); len(pending) > 0; pending = d.pending(limit) {
		rejections, err := d.sendUntilTrouble(ctx, records, pending, trace)
		if err != nil {
			return err
		}
		for _, r := range rejections {
			if d.deadLetter == nil {
				d.haltedAt, limit = r.index, r.index
				halt = fmt.Errorf("%s halts at %s: %w; or set a dead letter to let the shard go on", nameOf(d.sink), positionOf(&records[r.index]), r.reason)
				break
			}
			if err := d.bury(ctx, &records[r.index], r.reason); err != nil {
				return err
			}
			d.settled[r.index] = true
		}
	}
	return halt
}

func (d *delivery) pending(limit int) []int {
	pending := make([]int, 0, limit)
	for i, settled := range d.settled[:limit] {
		if !settled {
			pending = append(pending, i)
		}
	}
	return pending
}

type rejection struct {
	index  int
	reason error
}

// sendUntilTrouble sends wave after wave, and stops after one in which a record
// failed or was rejected.
func (d *delivery) sendUntilTrouble(ctx context.Context, records []connector.Record, pending []int, trace map[string]string) ([]rejection, error) {
	order := d.order
	if _, ok := d.sink.(Ordered); ok {
		order = connector.OrderNone
	}
	var messages []Message
	for _, wave := range waves(records, pending, order) {
		messages = messages[:0]
		for _, index := range wave {
			messages = append(messages, Message{Record: &records[index], Trace: trace})
		}
		var rejections []rejection
		var failure error
		for i, result := range d.send(ctx, d.sink, messages) {
			switch {
			case result == nil:
				d.settled[wave[i]] = true
			case errors.Is(result, ErrRejected):
				rejections = append(rejections, rejection{wave[i], result})
			case failure == nil:
				failure = fmt.Errorf("%s: %w", nameOf(d.sink), result)
			}
		}
		// Rejections come first, because the failures beside them may be their doing.
		if rejections != nil {
			return rejections, nil
		}
		if failure != nil {
			return nil, failure
		}
	}
	return nil, nil
}

// send returns one result for each message, or fewer with a failure among them.
func (d *delivery) send(ctx context.Context, sink Sink, messages []Message) []error {
	if err := ctx.Err(); err != nil {
		return []error{err}
	}
	d.call.Store(&call{sink, time.Now()})
	results := sink.Send(ctx, messages)
	if len(results) > len(messages) || len(results) < len(messages) && errors.Join(results...) == nil {
		return []error{fmt.Errorf("it gave %d results for %d messages", len(results), len(messages))}
	}
	return results
}

// bury sends a rejected record to the dead-letter sink.
func (d *delivery) bury(ctx context.Context, record *connector.Record, reason error) error {
	ctx, trace, end := d.startSpan(ctx, d.deadLetter, 1)
	letter := Message{Record: record, Trace: trace, Reason: fmt.Sprintf("%s: %v", nameOf(d.sink), reason)}
	err := d.send(ctx, d.deadLetter, []Message{letter})[0]
	end(err)
	switch {
	case errors.Is(err, ErrRejected):
		return fmt.Errorf("%s halts at %s: %w; and its dead letter, %s: %w; a file takes a record of any size",
			nameOf(d.sink), positionOf(record), reason, nameOf(d.deadLetter), err)
	case err != nil:
		return fmt.Errorf("dead-letter %s to %s: %w", positionOf(record), nameOf(d.deadLetter), err)
	}
	d.telemetry.DeadLettered(record.Partition.Stream)
	d.logger.Error("Sent a record to the dead letter", reason, watermill.LogFields{
		"stream": record.Partition.Stream, "shard": record.Partition.ShardID,
		"sequence": record.Sequence, "subsequence": record.SubSequence,
	})
	return nil
}

// startSpan also returns the trace context for the messages, if there is any.
func (d *delivery) startSpan(ctx context.Context, sink Sink, count int) (context.Context, map[string]string, func(error)) {
	if !d.telemetry.Enabled(ctx) {
		return ctx, nil, func(error) {}
	}
	system, name := sink.Destination()
	ctx, span := d.telemetry.Send(ctx, system, name, count)
	trace := make(map[string]string)
	d.telemetry.Inject(ctx, trace)
	return ctx, trace, span.End
}

func positionOf(r *connector.Record) string {
	return fmt.Sprintf("record %s (sub-sequence %d) of %s in stream %s", r.Sequence, r.SubSequence, r.Partition.ShardID, r.Partition.Stream)
}
