package worker

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/lease"
	"github.com/millrace/millrace/migration"
)

// indexing creates the owner index when it is missing. Nothing waits for it: until
// it is active, workers find their assignments by scanning.
func (s *session) indexing() work {
	var next time.Time
	return func(ctx context.Context, image *cluster.Image) {
		if s.FixedTables || time.Until(next) > 0 || image.Version.LeaderAssigns() && !s.indexDown.Load() {
			return
		}
		next = time.Now().Add(time.Minute)
		ctx, cancel := context.WithTimeout(ctx, s.Failover)
		defer cancel()
		info, err := s.Store.Describe(ctx, lease.LeaseTable)
		if err == nil && info.Index == lease.IndexMissing {
			err = s.Store.CreateIndex(ctx)
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			s.Report("create the owner index", err)
		}
	}
}

// flipping moves the group to 3.x behaviour once it has been ready for long enough.
func (s *session) flipping() work {
	var bake migration.Bake
	var next time.Time
	return func(ctx context.Context, image *cluster.Image) {
		// Checks are sparse, as Java's are, so that a deploy seldom restarts the bake.
		if time.Until(next) > 0 {
			return
		}
		next = time.Now().Add(min(time.Minute, s.MigrationBake/10))
		if !s.decider.Standing().Leads() {
			bake = migration.Bake{}
			return
		}
		ctx, cancel := context.WithTimeout(ctx, s.Failover)
		defer cancel()
		info, err := s.Store.Describe(ctx, lease.LeaseTable)
		var ready bool
		if bake, ready = bake.Check(image, info.Index, s.MigrationBake); ready {
			err = s.flip(ctx)
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			s.leaseFault("advance the migration", err)
		}
	}
}

func (s *session) flip(ctx context.Context) (err error) {
	ctx, span := s.Telemetry.Step(ctx, "change client version", attribute.String("millrace.client_version", string(lease.Version3xWithRollback)))
	defer func() { span.End(err) }()
	version, err := group.ReadVersion(ctx, s.Store)
	if err != nil || version.Current() != lease.VersionUpgradeFrom2x {
		return err
	}
	return version.Change(ctx, s.Store, lease.Version3xWithRollback, s.WorkerID)
}
