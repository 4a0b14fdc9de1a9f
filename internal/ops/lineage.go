package ops

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/lineage"
	"github.com/millrace/millrace/lease"
)

// ErrNotRead means that a group has no leases of a stream.
var ErrNotRead = errors.New("the group has never read the stream")

// TopicOf names the stream of a lease. It is empty for a lease with a
// single-stream key that only Java has written.
func TopicOf(l lease.Lease) lineage.Topic {
	if parts := strings.Split(l.Stream, ":"); l.StreamARN == "" && len(parts) == 3 {
		return lineage.Topic(parts[1])
	}
	return lineage.Topic(l.StreamARN)
}

// StreamName is the name of the stream that a topic stands for.
func StreamName(topic lineage.Topic) string {
	return string(topic[strings.LastIndexByte(string(topic), '/')+1:])
}

// Implied returns, for each listed shard without a lease, the lease that would
// change nothing: finished if a descendant is under way, and otherwise unread.
func Implied(stream string, shards []lineage.Shard, leases lineage.Leases) []lease.Lease {
	parents := map[string][]string{}
	for _, s := range shards {
		parents[s.ID] = s.Parents
	}
	passed := map[string]bool{}
	var pass func(ids []string)
	pass = func(ids []string) {
		for _, id := range ids {
			if !passed[id] {
				passed[id] = true
				pass(parents[id])
			}
		}
	}
	for id, l := range leases {
		if l.Checkpoint != lease.TrimHorizon() {
			pass(parents[id])
		}
	}

	var implied []lease.Lease
	for _, s := range shards {
		if _, leased := leases[s.ID]; leased {
			continue
		}
		l := s.Lease(stream, lease.Origin{})
		if passed[s.ID] {
			l.Checkpoint = lease.ShardEnd()
		}
		implied = append(implied, l)
	}
	return implied
}

// InLineageOrder returns a stream's leases so that each follows its parents
// closely, and otherwise by hash key.
func InLineageOrder(leases lineage.Leases) []lease.Lease {
	sorted := slices.SortedFunc(maps.Values(leases), func(a, b lease.Lease) int {
		return cmp.Or(cmp.Compare(len(a.StartingHashKey), len(b.StartingHashKey)),
			cmp.Compare(a.StartingHashKey, b.StartingHashKey), cmp.Compare(a.ShardID, b.ShardID))
	})
	children, awaited := map[string][]lease.Lease{}, map[string]int{}
	var roots []lease.Lease
	for _, l := range sorted {
		for _, parent := range l.Parents {
			// Ids rise along a lineage. Holding rows to that rules out cycles.
			if _, leased := leases[parent]; leased && parent < l.ShardID {
				children[parent] = append(children[parent], l)
				awaited[l.ShardID]++
			}
		}
		if awaited[l.ShardID] == 0 {
			roots = append(roots, l)
		}
	}

	ordered := make([]lease.Lease, 0, len(sorted))
	var visit func(l lease.Lease)
	visit = func(l lease.Lease) {
		ordered = append(ordered, l)
		for _, child := range children[l.ShardID] {
			if awaited[child.ShardID]--; awaited[child.ShardID] == 0 {
				visit(child)
			}
		}
	}
	for _, root := range roots {
		visit(root)
	}
	return ordered
}

// Identify returns the name under which a group keeps a stream's leases, and fails
// if it keeps none.
func Identify(view View, stream lineage.Stream) (string, error) {
	id, err := group.Identify(view.Image, stream, false)
	for l := range view.Leases() {
		if l.Stream == "" && err != nil {
			return "", err // the table is another stream's
		}
		if l.Stream == id && err == nil {
			return id, nil
		}
	}
	return "", fmt.Errorf("%w: %q: check the names of both", ErrNotRead, stream.Name)
}
