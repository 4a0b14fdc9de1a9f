package worker

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/leader"
	"github.com/millrace/millrace/migration"
)

func (s *session) runElection() {
	for s.elect.wait(s.ctx, s.tick()) {
		s.electBeat.Store(new(time.Now()))
		before := s.decider.Standing()
		led := before.Leads()
		// A step is not cut short by a shutdown, which would leave the lock in doubt.
		ctx, cancel := context.WithTimeout(context.Background(), s.partingTimeout())
		err := s.decider.Step(ctx, s.electionView(before.Deputy))
		cancel()
		if err != nil {
			s.tableFault("take part in the election", err)
		}
		if !s.decider.Standing().Vacant() {
			s.leaderSeen.Store(new(time.Now()))
		}
		if leads := s.decider.Standing().Leads(); leads != led {
			s.Logger.Info("Leadership changed", watermill.LogFields{"leading": leads})
			s.scanNow()
		}
	}
}

func (s *session) electionView(deputy string) leader.View {
	image := s.image()
	if !image.Version.LeaderAssigns() {
		return leader.View{Owners: image.Owners()}
	}
	return leader.View{
		LockTable: image.Layout.LockTable(),
		Deputy:    chooseDeputy(image, s.WorkerID, deputy),
		Abstain:   len(s.subscriptions()) == 0 || migration.JavaMustLead(image),
	}
}

// chooseDeputy keeps the present deputy if it can, for the sake of what that has seen.
func chooseDeputy(image *cluster.Image, self, present string) string {
	fit := func(w cluster.Worker) bool { return w.Millrace && w.Active && w.ID != self }
	if w, ok := image.Worker(present); ok && fit(w) {
		return present
	}
	for w := range image.Workers() {
		if fit(w) {
			return w.ID
		}
	}
	return ""
}
