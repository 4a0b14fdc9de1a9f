package memory

import (
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/millrace/millrace/lease"
)

// The functions here lose what KCL's tables lose, so that code which passes on
// this store does not depend on more precision than it will get.

func storedLease(l lease.Lease) lease.Lease {
	l.Parents, l.Children = storedSet(l.Parents), storedSet(l.Children)
	start, startOK := new(big.Int).SetString(l.StartingHashKey, 10)
	end, endOK := new(big.Int).SetString(l.EndingHashKey, 10)
	if !startOK || !endOK || start.Cmp(end) >= 0 {
		l.StartingHashKey, l.EndingHashKey = "", ""
	}
	return rounded(l)
}

func rounded(l lease.Lease) lease.Lease {
	if !l.Checkpoint.IsRecord() {
		l.Checkpoint.SubSequence = 0
	}
	l.Throughput = sixDecimals(l.Throughput, 0)
	l.Failover = l.Failover.Truncate(time.Millisecond)
	l.ReadThrough = truncated(l.ReadThrough, time.Millisecond)
	l.StreamCreated = truncated(l.StreamCreated, time.Millisecond)
	l.StartAt = truncated(l.StartAt, time.Millisecond)
	return l
}

func storedWorker(w lease.Worker) lease.Worker {
	stored := lease.Worker{
		ID:              w.ID,
		Updated:         truncated(w.Updated, time.Second),
		SingleTableSeen: truncated(w.SingleTableSeen, time.Second),
	}
	if w.Millrace {
		stored.Millrace, stored.MaxLeases = true, w.MaxLeases
		stored.Streams = append(stored.Streams, w.Streams...)
	}
	if len(w.Metrics) > 0 {
		stored.Metrics = make(map[string]lease.Metric, len(w.Metrics))
	}
	for name, m := range w.Metrics {
		var samples []float64
		for _, sample := range m.Samples {
			samples = append(samples, sixDecimals(sample, -1))
		}
		stored.Metrics[name] = lease.Metric{Samples: samples, Limit: m.Limit}
	}
	return stored
}

func storedState(s lease.State) lease.State {
	stored := lease.State{StateChange: s.StateChange}
	stored.At = truncated(s.At, time.Millisecond)
	for _, change := range s.History {
		change.At = truncated(change.At, time.Millisecond)
		stored.History = append(stored.History, change)
	}
	return stored
}

func storedSet(ids []string) []string { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func truncated(t time.Time, unit time.Duration) time.Time {
	if t.IsZero() {
		return time.Time{}
	}
	return time.UnixMilli(t.Truncate(unit).UnixMilli())
}

func sixDecimals(x, ifNotFinite float64) float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return ifNotFinite
	}
	return math.Round(x*1e6) / 1e6
}
