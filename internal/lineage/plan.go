package lineage

import (
	"slices"
	"time"

	"github.com/millrace/millrace/lease"
)

// Leases holds the leases of one stream by shard id.
type Leases map[string]lease.Lease

// Start is where a lineage without a lease begins.
type Start struct {
	// Position is a sentinel, and At the time that LATEST or AT_TIMESTAMP stands for.
	Position lease.Position
	At       time.Time
}

// StartOf returns the start that a stream's leases already imply. A group keeps
// to the time it first pinned, and one that has read anything skips nothing.
func StartOf(leases Leases) (start Start, decided bool) {
	for _, l := range leases {
		if l.StreamARN != "" && l.StartAt.IsZero() {
			// Any time on the other leases comes from a rewind of those alone.
			return Start{Position: lease.TrimHorizon()}, true
		}
		if !l.StartAt.IsZero() && (start.At.IsZero() || l.StartAt.Before(start.At)) {
			start = Start{Position: lease.Latest(), At: l.StartAt}
		}
		decided = decided || l.Checkpoint != lease.Latest() && l.Checkpoint != lease.AtTimestamp()
	}
	if start.At.IsZero() {
		return Start{Position: lease.TrimHorizon()}, decided
	}
	for _, l := range leases {
		if l.Checkpoint == lease.AtTimestamp() {
			start.Position = l.Checkpoint
		}
	}
	return start, true
}

// Lease returns a new lease for the shard, to be read from its first record.
func (s Shard) Lease(stream string, origin lease.Origin) lease.Lease {
	return lease.Lease{
		Stream:          stream,
		ShardID:         s.ID,
		Parents:         s.Parents,
		StartingHashKey: s.StartingHashKey,
		EndingHashKey:   s.EndingHashKey,
		Progress:        lease.Progress{Checkpoint: lease.TrimHorizon()},
		Origin:          origin,
	}
}

// Missing returns the shards that should have a lease now and have none: those
// whose parents are all done with. It finds a new group's first shards, and any
// hole that a crash, a deleted row or an incomplete listing has left.
func Missing(shards []Shard, leases Leases) []Shard {
	parents := make(map[string][]string, len(shards))
	for _, s := range shards {
		parents[s.ID] = s.Parents
	}
	// A shard with a descendant under way was either read or deliberately skipped.
	superseded := map[string]bool{}
	var supersede func(ids []string)
	supersede = func(ids []string) {
		for _, id := range ids {
			if !superseded[id] {
				superseded[id] = true
				supersede(parents[id])
			}
		}
	}
	for _, l := range leases {
		if l.Checkpoint != lease.TrimHorizon() {
			supersede(l.Parents)
			supersede(parents[l.ShardID])
		}
	}

	// A parent with no lease that is not listed has expired, and blocks nothing.
	pending := func(id string) bool {
		if l, leased := leases[id]; leased {
			return !l.Finished()
		}
		_, isListed := parents[id]
		return isListed && !superseded[id]
	}
	var missing []Shard
	for _, s := range shards {
		if _, leased := leases[s.ID]; !leased && !superseded[s.ID] && !slices.ContainsFunc(s.Parents, pending) {
			missing = append(missing, s)
		}
	}
	// A listing can also leave out a shard between two others.
	earlier := append(leases.unfinished(), missing...)
	return slices.DeleteFunc(missing, func(s Shard) bool {
		orphan := slices.ContainsFunc(s.Parents, func(id string) bool { return leases[id].ShardID == "" })
		return orphan && (slices.ContainsFunc(earlier, s.descendsFrom) || s.parentLeftOut(shards, leases))
	})
}

// parentLeftOut reports a parent that has no lease and is not listed, and yet cannot
// have expired, because a more distant ancestor is still there.
func (s Shard) parentLeftOut(shards []Shard, leases Leases) bool {
	unknown := func(id string) bool {
		return leases[id].ShardID == "" && !slices.ContainsFunc(shards, func(other Shard) bool { return other.ID == id })
	}
	distant := func(other Shard) bool { return s.descendsFrom(other) && !slices.Contains(s.Parents, other.ID) }
	return slices.ContainsFunc(s.Parents, unknown) && slices.ContainsFunc(shards, distant)
}

// Preceded reports whether some ancestor of a lease's shard, however distant, is unfinished.
func Preceded(l lease.Lease, leases Leases) bool {
	return slices.ContainsFunc(leases.unfinished(), shardOf(l).descendsFrom)
}

func (leases Leases) unfinished() (shards []Shard) {
	for _, l := range leases {
		if !l.Finished() {
			shards = append(shards, shardOf(l))
		}
	}
	return shards
}

func shardOf(l lease.Lease) Shard {
	return Shard{ID: l.ShardID, StartingHashKey: l.StartingHashKey, EndingHashKey: l.EndingHashKey}
}

// descendsFrom goes by keys alone: an earlier shard over some of the same keys is an ancestor.
func (s Shard) descendsFrom(other Shard) bool {
	atMost := func(a, b string) bool { return len(a) < len(b) || len(a) == len(b) && a <= b }
	return other.ID < s.ID && other.EndingHashKey != "" && atMost(s.StartingHashKey, other.EndingHashKey) && atMost(other.StartingHashKey, s.EndingHashKey)
}

// Expired reports whether a lease's shard has left the stream's retention. One that
// is only too new to be listed has no later shard, or still has a parent.
func Expired(shards []Shard, l lease.Lease) bool {
	return slices.ContainsFunc(shards, func(s Shard) bool { return s.ID > l.ShardID }) &&
		!slices.ContainsFunc(shards, func(s Shard) bool { return s.ID == l.ShardID || slices.Contains(l.Parents, s.ID) })
}

// Children returns the listed children of a shard.
func Children(shards []Shard, shardID string) []Shard {
	return slices.DeleteFunc(slices.Clone(shards), func(s Shard) bool { return !slices.Contains(s.Parents, shardID) })
}

// Obsolete returns the finished leases that may be deleted. One stays until its
// shard leaves the listing, so that nothing can recreate it. But Java cannot clean
// up a lease whose parents remain, so beside Java its own, earlier rule holds too.
func Obsolete(shards []Shard, leases Leases, besideJava bool) []lease.Lease {
	isListed := make(map[string]bool, len(shards))
	for _, s := range shards {
		isListed[s.ID] = true
	}
	remains := func(id string) bool { _, leased := leases[id]; return leased }
	unread := func(id string) bool {
		child := leases[id]
		return !child.Checkpoint.IsRecord() && !child.Finished()
	}
	var obsolete []lease.Lease
	for id, l := range leases {
		gone := !isListed[id] && !slices.ContainsFunc(l.Parents, func(id string) bool { return isListed[id] })
		overtaken := besideJava && len(l.Children) > 0 && !slices.ContainsFunc(l.Children, unread) && !slices.ContainsFunc(l.Parents, remains)
		if l.Finished() && (gone || overtaken) {
			obsolete = append(obsolete, l)
		}
	}
	return obsolete
}
