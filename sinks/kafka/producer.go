package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/sinks"
)

// producer sends what all shards have waiting in one round, and then the next.
type producer struct {
	client   *kgo.Client
	gate     *gate
	requests chan *request
	stop     context.CancelFunc
	stopped  chan struct{}
}

type request struct {
	records []*kgo.Record
	results []error
	done    chan struct{}
}

func startProducer(client *kgo.Client, gate *gate) *producer {
	ctx, stop := context.WithCancel(context.Background())
	p := &producer{client: client, gate: gate, requests: make(chan *request), stop: stop, stopped: make(chan struct{})}
	go p.run(ctx)
	return p
}

func (p *producer) close() {
	p.stop()
	p.client.Close()
	<-p.stopped
}

func (p *producer) produce(ctx context.Context, records []*kgo.Record) []error {
	if len(records) == 0 {
		return nil
	}
	r := &request{records: records, results: make([]error, len(records)), done: make(chan struct{})}
	select {
	case p.requests <- r:
	case <-p.stopped:
		return []error{kgo.ErrClientClosed}
	case <-ctx.Done():
		return []error{ctx.Err()}
	}
	select {
	case <-r.done:
		return r.results
	case <-ctx.Done():
		return []error{ctx.Err()}
	}
}

func (p *producer) run(ctx context.Context) {
	defer close(p.stopped)
	for {
		var round []*request
		select {
		case r := <-p.requests:
			round = p.gather(r)
		case <-ctx.Done():
			return
		}
		p.flush(ctx, round...)
		for _, r := range round {
			if slices.ContainsFunc(r.results, refused) {
				p.isolate(ctx, r)
			}
			close(r.done)
		}
	}
}

func (p *producer) gather(round ...*request) []*request {
	for {
		select {
		case r := <-p.requests:
			round = append(round, r)
		default:
			return round
		}
	}
}

func (p *producer) flush(ctx context.Context, round ...*request) {
	var answers sync.WaitGroup
	p.gate.shut()
	for _, r := range round {
		answers.Add(len(r.records))
		for i, record := range r.records {
			p.gate.expect(record)
			p.client.Produce(ctx, record, func(_ *kgo.Record, err error) {
				p.gate.settle(record)
				r.results[i] = explain(record.Topic, err)
				answers.Done()
			})
		}
	}
	p.gate.openWhenSettled()
	_ = p.client.Flush(ctx) // it fails only on close, which fails the records too
	answers.Wait()
}

// refused reports an error that a broker gives a whole batch for one bad record.
func refused(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) || errors.Is(err, kerr.InvalidRecord)
}

// isolate resends a request's failed records one by one, until one fails alone.
func (p *producer) isolate(ctx context.Context, r *request) {
	var failure error
	for i, record := range r.records {
		switch {
		case r.results[i] == nil:
		case failure != nil:
			r.results[i] = failure
		default:
			again := &kgo.Record{Topic: record.Topic, Key: record.Key, Value: record.Value, Headers: record.Headers}
			p.flush(ctx, &request{records: []*kgo.Record{again}, results: r.results[i : i+1]})
			if failure = r.results[i]; refused(failure) {
				r.results[i] = fmt.Errorf("%w: %w: check the topic's size limit and what it requires of records", sinks.ErrRejected, failure)
			}
		}
	}
}
