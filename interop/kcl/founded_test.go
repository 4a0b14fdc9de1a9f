//go:build interop

package kcl_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/lease"
	"github.com/millrace/millrace/migration"
)

// TestJavaTakesOver has Java join a group that millrace founded with the settings
// that its version needs, share it through a reshard, and go on alone.
func TestJavaTakesOver(t *testing.T) {
	t.Parallel()
	for version, settings := range map[string]connector.KCL{
		kcl27: {SingleStreamKeys: true, ClientVersion: migration.Stay2x},
		kcl34: {SingleStreamKeys: true, Layout: connector.LayoutThreeTables},
		kcl35: {},
	} {
		t.Run(version, func(t *testing.T) {
			f := newFleet(t)
			stopProducing := f.produce()
			millrace, java := f.found(settings, version)
			f.reshard(millrace.id, java.id)
			millrace.stop()
			f.awaitReading(java.id)
			if version == kcl27 {
				f.requireOnlyLeases()
			} else {
				f.awaitLeader(java.id)
				f.requireSmoothSoFar()
			}
			stopProducing()
			f.requireNothingLost()
		})
	}
}

// TestTableMigrationBegins puts KCL 3.5 in a three-table group. Only Java moves
// such a group to one table, and only as the leader of workers that all support it.
func TestTableMigrationBegins(t *testing.T) {
	f := newFleet(t)
	stopProducing := f.produce()
	millrace, java := f.found(connector.KCL{SingleStreamKeys: true, Layout: connector.LayoutThreeTables}, kcl35)
	f.awaitLeader(java.id)
	f.await("the table migration has begun", func() bool { return f.image().Layout.Migration == lease.TablesInit })
	f.saveTables("begun")
	f.awaitReading(java.id, millrace.id)
	f.requireMoves(millrace.id, java.id)
	require.Equal(f, java.id, f.image().Lock.Owner)
	stopProducing()
	f.requireSmoothSoFar()
	f.requireNothingLost()
}

// found starts a group with a millrace worker, and then adds a Java one.
func (f *fleet) found(settings connector.KCL, version string) (*millraceWorker, *javaWorker) {
	f.Helper()
	millrace := f.startMillrace("millrace", connector.SubscriberConfig{KCL: settings})
	f.awaitReading(millrace.id)
	for l := range f.image().Leases() {
		if l.Stream != "" {
			f.javaStream = l.Stream
		}
	}
	return millrace, f.startJava("java", version)
}
