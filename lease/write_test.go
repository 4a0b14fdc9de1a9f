package lease_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/lease"
)

func TestGuards(t *testing.T) {
	seen := lease.Lease{Counter: 5, Owners: lease.Owners{Owner: "a"}}
	for name, c := range map[string]struct {
		current             lease.Lease
		all, holder, owners bool
	}{
		"unchanged":       {seen, true, true, true},
		"renewed":         {lease.Lease{Counter: 6, Owners: seen.Owners}, false, false, true},
		"handoff begun":   {lease.Lease{Counter: 5, Owners: lease.Owners{Owner: "b", CheckpointOwner: "a"}}, false, true, false},
		"handoff to self": {lease.Lease{Counter: 5, Owners: lease.Owners{Owner: "a", CheckpointOwner: "b"}}, false, false, false},
		"taken":           {lease.Lease{Counter: 6, Owners: lease.Owners{Owner: "b"}}, false, false, false},
		"owner removed":   {lease.Lease{Counter: 5}, false, false, false},
	} {
		for guard, want := range map[lease.Guard]bool{lease.GuardAll: c.all, lease.GuardHolder: c.holder, lease.GuardOwners: c.owners} {
			assert.Equal(t, want, lease.Write{Seen: seen, Guard: guard}.Allows(c.current), "%s, guard %d", name, guard)
		}
	}
}

func TestWritesChangeOwnersAndCountersAsInKCL(t *testing.T) {
	row := func(o lease.Owners) lease.Lease { return lease.Lease{Counter: 5, OwnerSwitches: 2, Owners: o} }
	free, owned := row(lease.Owners{}), row(lease.Owners{Owner: "a"})
	offered := row(lease.Owners{Owner: "b", Offered: "b"})
	handoff := row(lease.Owners{Owner: "b", CheckpointOwner: "a"})
	checkpointing := lease.Assign(owned, "b", false)
	checkpointing.Progress = &lease.Progress{Checkpoint: at(1)}

	for name, c := range map[string]struct {
		write             lease.Write
		owners            lease.Owners
		counter, switches int64
		writer            string
	}{
		"take a free lease":        {lease.Take(free, "b", failover), lease.Owners{Owner: "b"}, 6, 2, "b"},
		"take another's":           {lease.Take(owned, "b", failover), lease.Owners{Owner: "b"}, 6, 3, "b"},
		"claim an offer":           {lease.Take(offered, "b", failover), lease.Owners{Owner: "b"}, 6, 2, "b"},
		"take an unanswered offer": {lease.Take(offered, "c", failover), lease.Owners{Owner: "c", Offered: "b"}, 6, 3, "c"},
		"take back a handoff":      {lease.Take(handoff, "a", failover), lease.Owners{Owner: "a"}, 6, 3, "a"},
		"assign to millrace":       {lease.Assign(owned, "b", true), offered.Owners, 6, 3, ""},
		"assign with a checkpoint": {checkpointing, lease.Owners{Owner: "b"}, 6, 0, ""},
		"begin a handoff":          {lease.BeginHandoff(owned, "b", false), handoff.Owners, 5, 2, ""},
		"complete a handoff":       {lease.Assign(handoff, "b", false), lease.Owners{Owner: "b"}, 6, 2, ""},
		"release":                  {lease.Release(handoff), lease.Owners{}, 6, 2, ""},
	} {
		got := c.write.Apply(c.write.Seen)
		assert.Equal(t, c.owners, got.Owners, name)
		assert.Equal(t, c.counter, got.Counter, name)
		assert.Equal(t, c.switches, got.OwnerSwitches, name)
		assert.Equal(t, c.writer, got.Writer, name)
	}
}

func TestDoRecognisesOnlyItsOwnLastWrite(t *testing.T) {
	store, free := newTable(t)
	take := lease.Take(free, "a", time.Second)
	first, err := take.Do(t.Context(), store)
	require.NoError(t, err)

	resent, err := take.Do(t.Context(), store)
	require.NoError(t, err)
	require.Equal(t, first, resent)

	_, err = lease.Take(free, "a", time.Second).Do(t.Context(), store)
	require.ErrorIs(t, err, lease.ErrConflict, "another write by the same worker")

	// Java raises the counter and leaves the stamp as it is.
	_, err = store.Update(t.Context(), lease.Write{Seen: first, Stamp: &first.Stamp, Owners: &lease.Owners{Owner: "java"}})
	require.NoError(t, err)
	_, err = take.Do(t.Context(), store)
	require.ErrorIs(t, err, lease.ErrConflict)
}

func TestStateKeepsTenEarlierStatesNewestFirst(t *testing.T) {
	var s lease.State
	for i := range 13 {
		s = s.Then(lease.StateChange{Value: strconv.Itoa(i)})
	}
	require.Len(t, s.History, 10)
	require.Equal(t, []string{"12", "11", "2"}, []string{s.Value, s.History[0].Value, s.History[9].Value})
}
