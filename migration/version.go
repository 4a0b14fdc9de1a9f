// Package migration holds the rules of KCL's two migrations: from 2.x to 3.x
// behaviour, and from three tables to one. It reads and writes nothing.
package migration

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/lease"
)

// Step is what a worker does about the client version when it starts. It is
// KCL's clientVersionConfig, with a safer default.
type Step string

const (
	// Follow joins a group in whatever state it is, and starts a new group at 3X.
	Follow Step = ""
	// Stay2x is like Follow, but starts a new group in 2.x mode, with nothing in
	// its table but leases. It is KCL's COMPATIBLE_WITH_2X_PHASE1.
	Stay2x Step = "2x"
	// Upgrade starts the migration of a 2.x group. It is KCL's COMPATIBLE_WITH_2X.
	Upgrade Step = "upgrade"
	// Finish makes 3X final, which rules out a rollback. It is KCL's 3X.
	Finish Step = "3x"
)

// Validate reports a Step that is none of the four.
func (s Step) Validate() error {
	if s != Follow && s != Stay2x && s != Upgrade && s != Finish {
		return fmt.Errorf("unknown client version %q: use 2x, upgrade or 3x, or leave it empty to follow the group", string(s))
	}
	return nil
}

// Start returns the version that a starting worker must store, which is the
// stored one if it has nothing to write. A group is new if it has no leases.
func Start(stored lease.ClientVersion, step Step, newGroup bool) lease.ClientVersion {
	switch {
	case stored == lease.VersionInit && step == Upgrade:
		return lease.VersionUpgradeFrom2x
	case stored == lease.VersionInit && (step == Finish || step == Follow && newGroup):
		return lease.Version3x
	case stored == lease.Version3xWithRollback && step == Finish:
		return lease.Version3x
	}
	return stored
}

// Duties says which parts of a worker run in a client version.
type Duties struct {
	// Report: keep a worker row.
	Report bool
	// Take: take leases for oneself, by count.
	Take bool
	// Assign: contend for the lock, assign leases as leader, and adopt those assigned.
	Assign bool
	// Index: create the owner index if it is missing.
	Index bool
	// Flip: as leader, move to 3.x behaviour once the group is ready.
	Flip bool
}

// DutiesIn returns the duties of a worker in a client version.
func DutiesIn(version lease.ClientVersion) Duties {
	switch version {
	case lease.VersionUpgradeFrom2x:
		return Duties{Take: true, Report: true, Index: true, Flip: true}
	case lease.Version3xWithRollback, lease.Version3x:
		return Duties{Assign: true, Report: true, Index: true}
	}
	return Duties{Take: true}
}

// Dwell is how long a version must stay in place beside Java workers. They look
// only every minute or so, and one that misses a state stays in its old mode.
const Dwell = 2 * time.Minute

// Rollback returns the version that takes a migrating group back to 2.x behaviour.
func Rollback(stored lease.ClientVersion) (lease.ClientVersion, error) {
	switch stored {
	case lease.VersionUpgradeFrom2x, lease.Version3xWithRollback, lease.Version2x:
		return lease.Version2x, nil
	case lease.VersionInit:
		return stored, errors.New("the group has not begun to migrate, so there is nothing to roll back")
	}
	return stored, fmt.Errorf("the group is at %s, which is final and cannot be rolled back", stored)
}

// RollForward returns the version that resumes a migration after a rollback.
func RollForward(stored lease.ClientVersion) (lease.ClientVersion, error) {
	if stored != lease.Version2x && stored != lease.VersionUpgradeFrom2x {
		return stored, fmt.Errorf("the group is at %s: only one that was rolled back to %s can roll forward", stored, lease.Version2x)
	}
	return lease.VersionUpgradeFrom2x, nil
}
