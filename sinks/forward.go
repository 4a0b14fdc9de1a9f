package sinks

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/internal/telemetry"
)

const (
	// patience is how long a broker may be silent before the handler says so.
	patience    = 5 * time.Second
	pingTimeout = time.Second
)

// Config tunes [Forward]. The zero value works.
type Config struct {
	// Order is the order that the broker must see. It defaults to [connector.OrderKey].
	// An [Ordered] sink gets whole batches whatever it says.
	Order connector.Order
	// DeadLetter takes the records that the sink rejects. Without it, such a record
	// halts its shard.
	DeadLetter Sink
	// Logger is told of each dead letter.
	Logger watermill.LoggerAdapter
	// Telemetry is usually the Subscriber's.
	Telemetry connector.Telemetry
}

// Forward returns a handler that sends records to sink, and returns nil once the
// broker has acked them all.
//
// It returns an error when the broker fails or has been silent for five seconds.
// Called again with the same records, it goes on from where it was: it does not
// resend what was acked, and it waits for a Send that is still running. With a bad
// config, every call fails. The caller closes the sinks, after consuming has ended.
func Forward(sink Sink, config Config) connector.BatchHandler {
	f := &forwarder{
		sink:       sink,
		deadLetter: config.DeadLetter,
		order:      cmp.Or(config.Order, connector.OrderKey),
		logger:     config.Logger,
		unfinished: make(map[shard]*delivery),
	}
	if f.logger == nil {
		f.logger = watermill.NopLogger{}
	}
	var err error
	f.telemetry, err = telemetry.New(telemetry.Config{
		TracerProvider: config.Telemetry.TracerProvider,
		MeterProvider:  config.Telemetry.MeterProvider,
		Propagator:     config.Telemetry.Propagator,
	})
	if err = cmp.Or(err, f.order.Validate()); err != nil {
		return func(context.Context, []connector.Record) error { return err }
	}
	return f.handle
}

type shard struct{ group, streamARN, id string }

type forwarder struct {
	sink, deadLetter Sink
	order            connector.Order
	logger           watermill.LoggerAdapter
	telemetry        *telemetry.Telemetry

	mu sync.Mutex
	// unfinished holds each shard's batch between a failure and its redelivery.
	unfinished map[shard]*delivery
}

func (f *forwarder) handle(ctx context.Context, records []connector.Record) error {
	if len(records) == 0 {
		return nil
	}
	partition := records[0].Partition
	key := shard{partition.Group, partition.StreamARN, partition.ShardID}
	f.mu.Lock()
	d := f.unfinished[key]
	delete(f.unfinished, key)
	f.mu.Unlock()

	d, err := f.resume(ctx, d, records)
	if err != nil {
		f.mu.Lock()
		f.unfinished[key] = d
		f.mu.Unlock()
	}
	return err
}

// resume makes one attempt at records, unless the one before, d, is still going.
// Two attempts never overlap, since the older could then overtake the newer.
func (f *forwarder) resume(ctx context.Context, d *delivery, records []connector.Record) (*delivery, error) {
	if d != nil {
		if err := f.await(ctx, d); err != nil {
			return d, err
		}
	}
	if id := batchOf(records); d == nil || d.batch != id {
		d = &delivery{forwarder: f, batch: id, settled: make([]bool, len(records)), haltedAt: -1}
	}
	d.start(ctx, records)
	if err := f.await(ctx, d); err != nil {
		return d, err
	}
	return d, d.err
}

// await returns nil once d's attempt has ended, however it went.
func (f *forwarder) await(ctx context.Context, d *delivery) error {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for {
		select {
		case <-d.ended:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-timer.C:
		}
		call := d.call.Load()
		silence := time.Since(call.started)
		if silence >= patience {
			return stalled(ctx, call.sink, silence)
		}
		timer.Reset(patience - silence)
	}
}

func stalled(ctx context.Context, sink Sink, silence time.Duration) error {
	err := fmt.Errorf("%s has not answered for %s", nameOf(sink), silence.Round(time.Second))
	if pinger, ok := sink.(Pinger); ok {
		ctx, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		if cause := pinger.Ping(ctx); cause != nil {
			return fmt.Errorf("%w: %w", err, cause)
		}
	}
	return err
}

func nameOf(sink Sink) string {
	system, name := sink.Destination()
	return system + " sink " + name
}
