// Package producer stores records in a stream, in order where that is asked for.
//
// PutRecords promises no order, even within a call, and fails entries one by one.
// So a record is sent only once the one that it follows is stored.
package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/cenkalti/backoff/v5"

	"github.com/millrace/millrace/internal/lineage"
)

// Record is a Kinesis record.
type Record struct {
	Key  string
	Data []byte
}

// Size is what the service counts against its limits.
func (r Record) Size() int { return len(r.Key) + len(r.Data) }

// Lane is one or more records that must be stored in order.
type Lane []Record

// Writer writes to one stream. It is safe for concurrent use, and needs no closing.
type Writer struct {
	batcher  batcher
	patience time.Duration
}

// NewWriter returns a Writer that gives up once it has stored nothing for patience.
func NewWriter(client *kinesis.Client, topic lineage.Topic, patience time.Duration) *Writer {
	return &Writer{batcher: batcher{client: client, topic: topic}, patience: patience}
}

// Write stores every record, and consumes lanes. After an error each lane is stored
// up to some record, and no further.
func (w *Writer) Write(lanes []Lane) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = 25*time.Millisecond, 500*time.Millisecond
	deadline := time.Now().Add(w.patience)
	var cause error
	for len(lanes) > 0 {
		wave := lanes[:min(len(lanes), concurrentCalls*callRecords)]
		stored, failure := w.advance(wave, deadline)
		if failure != nil && !passing(failure) {
			return explain(failure)
		}
		lanes = slices.DeleteFunc(lanes, func(lane Lane) bool { return len(lane) == 0 })
		if stored > 0 {
			deadline, cause = time.Now().Add(w.patience), nil
		}
		if failure == nil {
			pauses.Reset()
			continue
		}
		// A last attempt that is cut short says less than the failures before it.
		if cause == nil || !errors.Is(failure, context.DeadlineExceeded) {
			cause = failure
		}
		time.Sleep(min(pauses.NextBackOff(), time.Until(deadline), w.patience/2))
		if time.Until(deadline) <= 0 {
			return fmt.Errorf("gave up after %s without progress: %w", w.patience, explain(cause))
		}
	}
	return nil
}

// advance tries the first record of each lane and removes those that were stored.
// Of several failures it returns one that will not pass, if there is one.
func (w *Writer) advance(lanes []Lane, deadline time.Time) (stored int, failure error) {
	attempts := make([]attempt, len(lanes))
	for i, lane := range lanes {
		attempts[i] = attempt{Record: lane[0], deadline: deadline}
	}
	w.batcher.put(attempts)
	for i := range attempts {
		if err := attempts[i].err; err == nil {
			lanes[i] = lanes[i][1:]
			stored++
		} else if failure == nil || !passing(err) {
			failure = err
		}
	}
	return stored, failure
}
