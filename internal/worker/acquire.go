package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/assignment"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/lease"
)

// handoffWatch is how long one tenure waits for an incoming handoff. Discovery
// starts another, and in between the slot is free for other ways of getting the lease.
const handoffWatch = 2 * time.Second

// adopt starts a tenure for a lease that seems to name this worker.
func (s *session) adopt(key string) {
	s.begin(key, func(sub *subscription) *lease.Holder {
		for giveUp := time.Now().Add(handoffWatch); ; {
			row, err := s.get(sub.ctx, key)
			switch {
			case err != nil:
				sub.acquireFault(err)
				return nil
			case row.ActualOwner() != s.WorkerID && row.Owner != s.WorkerID:
				return nil
			case row.ActualOwner() != s.WorkerID:
				if time.Until(giveUp) > 0 && sleep(sub.ctx, rowPollInterval) {
					continue
				}
				return nil
			case row.Owner != s.WorkerID:
				// An earlier process or tenure of this worker left a handoff open.
				sub.acquireFault(s.write(sub.ctx, sub.parting(row)))
				return nil
			case row.Finished():
				// A Java leader assigns these, for their holder to clean up.
				s.decline(sub.ctx, row)
				sub.audits.send()
				return nil
			}
			return sub.claim(row)
		}
	})
}

// take starts a tenure for a lease that this worker has chosen for itself.
func (s *session) take(row lease.Lease, reason assignment.Reason) {
	s.begin(row.Key(), func(sub *subscription) *lease.Holder {
		holder := sub.claim(row)
		if holder != nil {
			s.moved(assignment.Move{Lease: row, To: s.WorkerID, Reason: reason})
		}
		return holder
	})
}

// begin starts a tenure unless the lease has one. A lease of a stream that this
// worker does not read is left alone: it goes unclaimed, and the leader moves it on.
func (s *session) begin(key string, acquire func(*subscription) *lease.Holder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.streams[streamOfKey(key)]
	if sub == nil || sub.ctx.Err() != nil || s.tenures[key] != nil {
		return
	}
	t := &tenure{key: key}
	s.tenures[key] = t
	sub.serving.Go(func() {
		for holder := acquire(sub); holder != nil; {
			holder = t.serve(sub, holder)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.tenures, key)
	})
}

// claim makes the write after which this worker may read a shard.
func (sub *subscription) claim(row lease.Lease) *lease.Holder {
	origin, err := sub.originOf(row)
	if err != nil {
		return nil
	}
	take := lease.Take(row, sub.WorkerID, sub.Failover)
	take.Origin = &origin
	// A claim is not cut short by a shutdown, which would leave the lease in doubt.
	holder, err := lease.Acquire(context.WithoutCancel(sub.ctx), sub.Store, take)
	sub.acquireFault(err)
	return holder
}

// originOf completes what Java leaves out of a lease: which stream it is of, and
// which time its start stands for.
func (sub *subscription) originOf(row lease.Lease) (lease.Origin, error) {
	origin := sub.origin()
	origin.StartAt, origin.Generation = row.StartAt, row.Generation
	err := group.Mismatch(row, sub.stream)
	switch {
	case err != nil || !row.StartAt.IsZero():
	case row.Checkpoint == lease.Latest():
		stream, err := sub.checkStream(sub.ctx)
		sub.acquireFault(err)
		origin.StartAt = stream.Now
		return origin, err
	case row.Checkpoint == lease.AtTimestamp():
		if origin.StartAt = sub.request.Start.At; origin.StartAt.IsZero() {
			err = fmt.Errorf("lease %s starts AT_TIMESTAMP, and Java does not store the time: set the same start time here", row.Key())
		}
	}
	if err != nil {
		sub.fail(err)
	}
	return origin, err
}

func (sub *subscription) acquireFault(err error) {
	if err != nil && sub.ctx.Err() == nil {
		sub.leaseFault("acquire a lease", err)
	}
}
