package migration

import (
	"fmt"
	"time"

	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/lease"
)

// Obstacles lists what keeps a group from 3.x behaviour. Workers without leases
// are no obstacle, and nor are shards that are finished or wait for a parent.
func Obstacles(image *cluster.Image, index lease.IndexStatus) []string {
	var obstacles []string
	if index != lease.IndexActive {
		obstacles = append(obstacles, fmt.Sprintf("the owner index is %s", index))
	}
	named := map[string]bool{}
	for l := range image.Leases() {
		worker, _ := image.Worker(l.Owner)
		switch {
		case l.Available():
			obstacles = append(obstacles, fmt.Sprintf("lease %s has no live owner", l.Key()))
		case l.Owner != "" && !l.Expired && !worker.Fresh && !named[l.Owner]:
			named[l.Owner] = true
			obstacles = append(obstacles, fmt.Sprintf("worker %q holds leases but does not report, as a 2.x worker cannot", l.Owner))
		}
	}
	return obstacles
}

// Bake times how long a group has been ready under one leader. The zero Bake has
// not begun, and a worker that stops leading must go back to it.
type Bake struct {
	readySince time.Time
}

// Check takes in one readiness check and reports whether to flip now.
func (b Bake) Check(image *cluster.Image, index lease.IndexStatus, period time.Duration) (next Bake, flip bool) {
	if image.Version != lease.VersionUpgradeFrom2x || len(Obstacles(image, index)) > 0 {
		return Bake{}, false
	}
	now := image.Provenance.ScanStarted
	if b.readySince.IsZero() {
		b.readySince = now
	}
	if image.Mixed() {
		period = max(period, Dwell)
	}
	return b, now.Sub(b.readySince) >= period
}
