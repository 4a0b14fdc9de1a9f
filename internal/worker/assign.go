package worker

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/assignment"
	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/lease"
	"github.com/millrace/millrace/migration"
)

// parallelWrites bounds the table writes that one plan has under way.
const parallelWrites = 64

// taking is the work of every worker in 2.x mode.
func (s *session) taking() work {
	return func(_ context.Context, image *cluster.Image) {
		s.checkJavaFailover(image)
		for _, move := range assignment.Take(image, s.self()) {
			s.take(move.Lease, move.Reason)
		}
	}
}

// assigning is the work of the leader in 3.x mode. The deputy plans too, and only
// drops the plans, so that it takes over knowing each worker's speed.
func (s *session) assigning() work {
	planner := assignment.NewPlanner(s.Failover)
	return func(ctx context.Context, image *cluster.Image) {
		standing := s.decider.Standing()
		if !standing.Leads() && !standing.StandsBy() {
			return
		}
		moves := planner.Plan(image)
		if !standing.Leads() || migration.JavaMustLead(image) {
			return
		}
		s.checkJavaFailover(image)
		s.forgetDeadWorkers(ctx, image)

		var made, failed atomic.Int32
		var writes errgroup.Group
		writes.SetLimit(parallelWrites)
		for _, move := range moves {
			if ctx.Err() != nil || !s.decider.Standing().Leads() {
				break
			}
			writes.Go(func() error {
				switch err := s.perform(ctx, image, move); {
				case err == nil:
					made.Add(1)
				case !errors.Is(err, lease.ErrConflict) && !errors.Is(err, lease.ErrNotFound):
					failed.Add(1)
					return err
				}
				return nil
			})
		}
		if err := writes.Wait(); err != nil && ctx.Err() == nil {
			s.tableFault("assign a lease", err)
		}
		s.planFailed.Store(made.Load() == 0 && failed.Load() > 0)
		if made.Load() > 0 {
			s.scanNow()
		}
	}
}

func (s *session) perform(ctx context.Context, image *cluster.Image, move assignment.Move) error {
	receiver, _ := image.Worker(move.To)
	w := lease.Assign(move.Lease, move.To, receiver.Millrace)
	switch {
	case move.Reason.Graceful():
		w = lease.BeginHandoff(move.Lease, move.To, receiver.Millrace)
	case move.Reason == assignment.Overdue:
		w.Guard = lease.GuardOwners // the old owner may still be renewing
	}
	if err := s.write(ctx, w); err != nil {
		return err
	}
	s.moved(move)
	if move.To == s.WorkerID {
		s.adopt(move.Lease.Key())
	}
	return nil
}

func (s *session) moved(move assignment.Move) {
	s.Telemetry.Moved(string(move.Reason))
	s.Logger.Debug("Moved a lease", watermill.LogFields{
		"lease": move.Lease.Key(), "from": move.Lease.ActualOwner(), "to": move.To, "reason": move.Reason,
	})
}

// forgetDeadWorkers deletes one row of a long-dead worker, since every scan pays
// for it. Java's rows are kept for as long as Java keeps them.
func (s *session) forgetDeadWorkers(ctx context.Context, image *cluster.Image) {
	for w := range image.Workers() {
		keep := 24 * time.Hour
		if w.Millrace {
			keep = 10 * time.Minute
		}
		if !w.Updated.IsZero() && image.Provenance.ScanStarted.Sub(w.Reported) > keep {
			ctx, cancel := context.WithTimeout(ctx, s.callTimeout())
			defer cancel()
			if err := s.Store.DeleteWorker(ctx, w.Table, w.Worker); err != nil {
				s.leaseFault("delete a dead worker's row", err)
			}
			return
		}
	}
}

// checkJavaFailover warns of a Java worker that renews too slowly for this worker's
// failover time. Java stores none, and renews three times in its own.
func (s *session) checkJavaFailover(image *cluster.Image) {
	for l := range image.Leases() {
		if l.Foreign && l.Silence > s.Failover/2 {
			s.Report("compare failover times", fmt.Errorf(
				"worker %q was silent for %v between renewals: if its failoverTimeMillis is above %v, set the same failover time here",
				l.ActualOwner(), l.Silence.Round(time.Second), s.Failover))
			return
		}
	}
}
