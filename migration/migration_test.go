package migration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/lease"
	"github.com/millrace/millrace/migration"
)

const (
	initial    = lease.VersionInit
	upgrading  = lease.VersionUpgradeFrom2x
	rolledBack = lease.Version2x
	flipped    = lease.Version3xWithRollback
	final      = lease.Version3x
)

func TestEveryStartingStateAndConfiguration(t *testing.T) {
	configs := []migration.Step{migration.Follow, migration.Stay2x, migration.Upgrade, migration.Finish}
	for stored, want := range map[lease.ClientVersion][4]lease.ClientVersion{
		initial:    {initial, initial, upgrading, final},
		upgrading:  {upgrading, upgrading, upgrading, upgrading},
		rolledBack: {rolledBack, rolledBack, rolledBack, rolledBack},
		flipped:    {flipped, flipped, flipped, final},
		final:      {final, final, final, final},
	} {
		for i, config := range configs {
			assert.Equal(t, want[i], migration.Start(stored, config, false), "%s with %q", stored, config)
		}
	}
	for i, want := range []lease.ClientVersion{final, initial, upgrading, final} {
		assert.Equal(t, want, migration.Start(initial, configs[i], true), "a new group with %q", configs[i])
	}
}

func TestWhatAnOperatorMayChange(t *testing.T) {
	outcome := func(version lease.ClientVersion, err error) lease.ClientVersion {
		if err != nil {
			return ""
		}
		return version
	}
	for stored, want := range map[lease.ClientVersion][2]lease.ClientVersion{
		initial: {}, upgrading: {rolledBack, upgrading}, rolledBack: {rolledBack, upgrading}, flipped: {rolledBack, ""}, final: {},
	} {
		assert.Equal(t, want, [2]lease.ClientVersion{outcome(migration.Rollback(stored)), outcome(migration.RollForward(stored))}, stored)
	}
}

var epoch = time.Unix(1_000_000, 0)

func image(at time.Duration, layout cluster.Layout, tables map[lease.Table]lease.Rows) *cluster.Image {
	now := epoch.Add(at)
	for _, rows := range tables {
		for i := range rows.Workers {
			rows.Workers[i].Updated = now
		}
	}
	return new(cluster.Image).Next(cluster.Snapshot{Started: now, Ended: now, Version: upgrading, Layout: layout, Tables: tables}, 10*time.Second)
}

func TestReadinessMustLastForTheBakeTime(t *testing.T) {
	group := func(at time.Duration, owner string) *cluster.Image {
		return image(at, cluster.Layout{}, map[lease.Table]lease.Rows{lease.LeaseTable: {
			Leases: []lease.Lease{
				{ShardID: "0", Progress: lease.Progress{Checkpoint: lease.ShardEnd()}},
				{ShardID: "1", Owners: lease.Owners{Owner: owner}},
			},
			Workers: []lease.Worker{{ID: "busy", Millrace: true}, {ID: "idle", Millrace: true}},
		}})
	}
	assert.Empty(t, migration.Obstacles(group(0, "busy"), lease.IndexActive))
	assert.Equal(t, []string{"the owner index is changing", "lease 1 has no live owner"}, migration.Obstacles(group(0, ""), lease.IndexChanging))

	var bake migration.Bake
	var flips []int
	for minute := range 20 {
		owner := "busy"
		if minute == 7 {
			owner = "a 2.x worker"
		}
		var flip bool
		if bake, flip = bake.Check(group(time.Duration(minute)*time.Minute, owner), lease.IndexActive, 10*time.Minute); flip {
			flips = append(flips, minute)
		}
	}
	assert.Equal(t, []int{18, 19}, flips)
}

func TestFollowingTheTableMigration(t *testing.T) {
	java34, java35 := lease.Worker{ID: "3.4"}, lease.Worker{ID: "3.5", SingleTableSeen: epoch}
	for name, test := range map[string]struct {
		state          lease.TableMigration
		legacy, single []lease.Worker
		report, lock   lease.Table
		javaLeads      bool
	}{
		"no Java":             {"", nil, nil, lease.MetricsTable, lease.CoordinatorTable, false},
		"older Java remains":  {"", []lease.Worker{java34, java35}, nil, lease.MetricsTable, lease.CoordinatorTable, false},
		"about to begin":      {"", []lease.Worker{java35}, nil, lease.MetricsTable, lease.CoordinatorTable, true},
		"baking":              {lease.TablesInit, []lease.Worker{java34, java35}, nil, lease.MetricsTable, lease.CoordinatorTable, true},
		"first phase":         {lease.TablesDeployed, []lease.Worker{java35}, nil, lease.MetricsTable, lease.CoordinatorTable, true},
		"second phase":        {lease.TablesDeployed, nil, []lease.Worker{java35}, lease.LeaseTable, lease.CoordinatorTable, true},
		"pending, Java gone":  {lease.TablesPending, nil, nil, lease.LeaseTable, lease.CoordinatorTable, false},
		"complete, with Java": {lease.TablesComplete, nil, []lease.Worker{java35}, lease.LeaseTable, lease.LeaseTable, false},
	} {
		group := image(0, cluster.Layout{Coordinator: true, Migration: test.state},
			map[lease.Table]lease.Rows{lease.MetricsTable: {Workers: test.legacy}, lease.LeaseTable: {Workers: test.single}})
		assert.Equal(t, test.report, migration.ReportTable(group), name)
		assert.Equal(t, test.lock, group.Layout.LockTable(), name)
		assert.Equal(t, test.javaLeads, migration.JavaMustLead(group), name)
	}
}
