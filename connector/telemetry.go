package connector

import "github.com/millrace/millrace/internal/telemetry"

func (t Telemetry) open(group, workerID string) (*telemetry.Telemetry, error) {
	return telemetry.New(telemetry.Config{
		TracerProvider: t.TracerProvider,
		MeterProvider:  t.MeterProvider,
		Propagator:     t.Propagator,
		ParentSpans:    t.ParentSpans,
		Group:          group,
		WorkerID:       workerID,
	})
}

func (s *Subscriber) gauges() telemetry.Gauges {
	status := s.worker.Status()
	gauges := telemetry.Gauges{Leader: status.Leader == s.config.WorkerID}
	for _, shard := range status.Shards {
		gauges.Shards = append(gauges.Shards, telemetry.ShardGauges{
			Stream:        shard.Stream,
			ShardID:       shard.ShardID,
			Lag:           shard.Lag,
			CheckpointAge: shard.CheckpointAge,
			InFlight:      shard.InFlight,
			Bytes:         shard.Bytes,
		})
	}
	return gauges
}
