package connector

import (
	"context"

	"github.com/millrace/millrace/internal/delivery"
	"github.com/millrace/millrace/internal/lineage"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/lease"
)

// opener binds the application's hooks and a consumer to each lease that is read.
func (s *Subscriber) opener(consumer func(*Partition) delivery.Consumer) func(lineage.Stream, lease.Lease) worker.Partition {
	return func(stream lineage.Stream, l lease.Lease) worker.Partition {
		partition := &Partition{
			Group:         s.config.ConsumerGroup,
			Stream:        stream.Name,
			StreamARN:     stream.ARN,
			StreamCreated: stream.Created,
			ShardID:       l.ShardID,
			Generation:    l.Generation,
		}
		bind := func(hook func(context.Context, Partition)) func(context.Context) {
			return func(ctx context.Context) {
				if hook == nil {
					return
				}
				if err := recovered(func() error { hook(ctx, *partition); return nil }); err != nil {
					s.worker.Report("run a partition hook", err)
				}
			}
		}
		hooks := s.config.Hooks
		return worker.Partition{
			Consume:  consumer(partition),
			Assigned: bind(hooks.Assigned),
			Revoked:  bind(hooks.Revoked),
			Lost:     bind(hooks.Lost),
			Ended:    bind(hooks.Ended),
		}
	}
}
