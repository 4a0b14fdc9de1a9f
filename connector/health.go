package connector

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/worker"
)

// Health is one worker's state at one instant.
type Health struct {
	Group    string `json:"group"`
	WorkerID string `json:"worker"`
	// Live is false only when the worker itself is wedged, so that a restart would
	// help. An outage of Kinesis, DynamoDB or a handler leaves it true.
	Live bool `json:"live"`
	// Ready is true while there are no Problems. A worker with no shard can be ready.
	Ready    bool     `json:"ready"`
	Problems []string `json:"problems"`
	// Leader is empty while nobody is known to lead.
	Leader string `json:"leader"`
	// Subscriptions counts those that are not draining.
	Subscriptions int `json:"subscriptions"`
	// Shards are those whose leases this worker holds.
	Shards []ShardHealth `json:"shards"`
}

// ShardHealth is the state of one shard that a worker holds.
type ShardHealth struct {
	Stream  string `json:"stream"`
	ShardID string `json:"shard"`
	// State is "starting", "waiting_for_parent", "reading", "finishing",
	// "handing_over", "paused" or "stalled".
	State string `json:"state"`
	// Stall is the cause of the state "stalled".
	Stall string `json:"stall,omitempty"`
	// LagSeconds is the age of the oldest unacked record, or else of the last read.
	LagSeconds float64 `json:"lag_seconds"`
	// InFlight counts the records with a handler, and BufferedBytes the payload
	// that is fetched and not yet acked.
	InFlight      int   `json:"in_flight"`
	BufferedBytes int64 `json:"buffered_bytes"`
}

// Health describes this worker. It makes no calls and does not wait.
func (s *Subscriber) Health() Health {
	status := s.worker.Status()
	h := Health{
		Group:         s.config.ConsumerGroup,
		WorkerID:      s.config.WorkerID,
		Live:          status.Wedged == nil,
		Problems:      []string{},
		Leader:        status.Leader,
		Subscriptions: status.Subscriptions,
		Shards:        make([]ShardHealth, len(status.Shards)),
	}
	if status.Wedged != nil {
		h.Problems = append(h.Problems, status.Wedged.Error())
	}
	if err := s.Err(); err != nil {
		h.Problems = slices.AppendSeq(h.Problems, strings.SplitSeq(err.Error(), "\n"))
	}
	// An ordinary change of leader takes well under a failover time.
	vacancy := time.Since(status.Leaderless)
	if status.Subscriptions == 0 {
		h.Problems = append(h.Problems, "no subscription: the worker is starting or stopping")
	} else if !status.Leaderless.IsZero() && vacancy > s.config.FailoverTime {
		h.Problems = append(h.Problems, fmt.Sprintf("no leader for %v, so nobody assigns free shards: check that the lease table can be reached",
			vacancy.Round(time.Second)))
	}
	for i, shard := range status.Shards {
		h.Shards[i] = shardHealth(shard)
		if shard.Stall != nil {
			h.Problems = append(h.Problems, fmt.Sprintf("%s of %s is stalled: %v", shard.ShardID, shard.Stream, shard.Stall))
		}
	}
	h.Ready = len(h.Problems) == 0
	return h
}

func shardHealth(status worker.ShardStatus) ShardHealth {
	shard := ShardHealth{
		Stream:        status.Stream,
		ShardID:       status.ShardID,
		State:         strings.ReplaceAll(string(status.State), " ", "_"),
		LagSeconds:    status.Lag.Round(time.Millisecond).Seconds(),
		InFlight:      status.InFlight,
		BufferedBytes: status.Bytes,
	}
	if status.Stall != nil {
		shard.State, shard.Stall = "stalled", status.Stall.Error()
	} else if status.Paused {
		shard.State = "paused"
	}
	return shard
}

// HealthHandler serves the [Health] of a process's subscribers. It looks only at
// the last element of the path, so it can be mounted under any prefix.
//
//	healthz  200, or 503 if one of them is not live
//	readyz   200, or 503 if one is not ready, with a line for each problem
//	shards   200, with {"workers": [Health, …]}
func HealthHandler(subscribers ...*Subscriber) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		workers := make([]Health, len(subscribers))
		for i, s := range subscribers {
			workers[i] = s.Health()
		}
		w.Header().Set("Cache-Control", "no-store")
		switch path.Base(r.URL.Path) {
		case "healthz":
			probe(w, workers, func(h Health) bool { return h.Live })
		case "readyz":
			probe(w, workers, func(h Health) bool { return h.Ready })
		case "shards":
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(map[string][]Health{"workers": workers}) // fails only if the caller has gone
		default:
			http.NotFound(w, r)
		}
	})
}

func probe(w http.ResponseWriter, workers []Health, passes func(Health) bool) {
	var lines []string
	for _, h := range workers {
		if !passes(h) {
			for _, problem := range h.Problems {
				lines = append(lines, h.Group+": "+problem)
			}
		}
	}
	if len(lines) > 0 {
		http.Error(w, strings.Join(lines, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
