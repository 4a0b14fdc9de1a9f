package worker

import (
	"sync"
	"time"

	"github.com/millrace/millrace/lease"
)

// State is what a worker is doing with a shard whose lease it holds.
type State string

// The states of a held shard.
const (
	Starting         State = "starting"
	WaitingForParent State = "waiting for parent"
	Reading          State = "reading"
	Finishing        State = "finishing"
	HandingOver      State = "handing over"
)

// activity is a hold's state, and the failure that has kept it there, if any.
type activity struct {
	state        State
	failure      error
	failingSince time.Time
}

func (h *hold) set(state State, failure error) {
	next := &activity{state: state, failure: failure, failingSince: time.Now()}
	if before := h.activity.Load(); before != nil && before.failure != nil {
		next.failingSince = before.failingSince
	}
	h.activity.Store(next)
}

func (a *activity) stall() error {
	const failingTooLong = 10 * time.Second
	if time.Since(a.failingSince) < failingTooLong {
		return nil
	}
	return a.failure
}

// progress is what the next lease write says of the shard.
func (h *hold) progress() lease.Progress {
	progress := h.flow.Progress()
	backlog, stall := h.backlog()
	progress.Throughput = h.meter.rate(backlog.Acked)
	if stall != nil {
		progress.Stall = stall.Error()
	}
	return progress
}

// meter averages a shard's throughput as KCL does, going on from the last owner's figure.
type meter struct {
	mu       sync.Mutex
	average  float64
	bytes    int64
	measured time.Time
}

func (m *meter) start(row lease.Lease) { m.average, m.measured = row.Throughput, time.Now() }

func (m *meter) rate(totalBytes int64) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A shorter period would measure where its polls happened to fall.
	if period := time.Since(m.measured); period >= time.Second {
		rate := float64(totalBytes-m.bytes) / 1024 / period.Seconds()
		if m.average == 0 {
			m.average = rate
		}
		m.average, m.bytes, m.measured = (m.average+rate)/2, totalBytes, time.Now()
	}
	return m.average
}
