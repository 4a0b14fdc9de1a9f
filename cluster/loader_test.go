package cluster_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/lease"
)

// journal lists, in order, what a loader's publishers and fault handler were told.
type journal struct{ lines []string }

func (j *journal) add(format string, args ...any) {
	j.lines = append(j.lines, fmt.Sprintf(format, args...))
}

type scribe struct {
	*journal
	name string
	then func() error
}

func (s scribe) Publish(image *cluster.Image, delta cluster.Delta) error {
	s.add("%s: image %d, +%d -%d, version changed %v", s.name, image.Provenance.Number, len(delta.Leases), len(delta.RemovedLeases), delta.VersionChanged)
	if s.then != nil {
		return s.then()
	}
	return nil
}

func (s scribe) Close() { s.add("%s: closed", s.name) }

func transcript(t *testing.T, script func(*cluster.Loader, *journal), want ...string) {
	synctest.Test(t, func(t *testing.T) {
		j := &journal{}
		loader := cluster.NewLoader(failover, func(name string, err error) { j.add("fault in %s: %v", name, err) })
		script(loader, j)
		loader.Close()
		assert.Equal(t, want, j.lines)
	})
}

func load(loader *cluster.Loader, version lease.ClientVersion, shards ...string) {
	var rows lease.Rows
	for _, id := range shards {
		rows.Leases = append(rows.Leases, lease.Lease{ShardID: id})
	}
	loader.Load(cluster.Snapshot{Version: version, Tables: map[lease.Table]lease.Rows{lease.LeaseTable: rows}})
	synctest.Wait()
}

func TestPublishersComeAndGoWhileTheLoaderRuns(t *testing.T) {
	transcript(t, func(loader *cluster.Loader, j *journal) {
		loader.Install("z", scribe{journal: j, name: "z"})
		load(loader, lease.Version3x, "1", "2")
		load(loader, lease.Version3x, "1", "2", "3")
		loader.Install("late", scribe{journal: j, name: "late"})
		loader.Install("a", scribe{journal: j, name: "a"})
		load(loader, lease.Version3x, "2", "4")
		loader.Remove("late")
		load(loader, lease.Version3x, "2", "4")
	},
		"z: image 1, +2 -0, version changed true",
		"z: image 2, +1 -0, version changed false",
		"late: image 2, +3 -0, version changed true",
		"a: image 2, +3 -0, version changed true",
		"z: image 3, +1 -2, version changed false",
		"late: image 3, +1 -2, version changed false",
		"a: image 3, +1 -2, version changed false",
		"late: closed",
		"z: image 4, +0 -0, version changed false",
		"a: image 4, +0 -0, version changed false",
		"a: closed",
		"z: closed",
	)
}

func TestAFaultSparesTheOtherPublishers(t *testing.T) {
	transcript(t, func(loader *cluster.Loader, j *journal) {
		loader.Install("a", scribe{j, "a", func() error { panic("boom") }})
		loader.Install("b", scribe{j, "b", func() error { loader.Remove("b"); return errors.New("full") }})
		loader.Install("b", scribe{journal: j, name: "twin"})
		loader.Remove("c")
		load(loader, lease.Version3x)
	},
		"fault in b: a publisher of that name is already installed",
		"twin: closed",
		"fault in c: no such publisher",
		"a: image 1, +0 -0, version changed true",
		"fault in a: panic: boom",
		"b: image 1, +0 -0, version changed true",
		"fault in b: full",
		"b: closed",
		"a: closed",
	)
}

func TestASlowPublisherStillGetsTheLastImageOfEachVersion(t *testing.T) {
	transcript(t, func(loader *cluster.Loader, j *journal) {
		loader.Install("slow", scribe{j, "slow", func() error { time.Sleep(time.Second); return nil }})
		load(loader, lease.VersionUpgradeFrom2x, "1")
		load(loader, lease.VersionUpgradeFrom2x, "1", "2")
		load(loader, lease.VersionUpgradeFrom2x, "1", "2", "3")
		load(loader, lease.Version3xWithRollback, "1", "2", "3", "4")
	},
		"slow: image 1, +1 -0, version changed true",
		"slow: image 2, +2 -0, version changed false",
		"slow: image 3, +1 -0, version changed true",
		"slow: closed",
	)
}
