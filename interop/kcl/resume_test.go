//go:build interop

package kcl_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
)

// stint is how many records of each shard a worker handles before it is replaced.
const stint = 5

// cuts gives each shard its records, by their number of members, so that a stint
// ends at a different kind of place in each. The keys hash to the shards in order.
var cuts = []struct {
	place, key string
	members    []int
}{
	{"after a plain record", "a", slices.Repeat([]int{1}, 3*stint)},
	{"inside an aggregate", "c", []int{3, 4, 5, 3}},
	{"after an aggregate's first member", "b", []int{4, 5, 6}},
	{"after an aggregate's last member", "e", []int{5, 5, 5}},
}

// TestResume has Java, millrace and Java again take turns on one table.
func TestResume(t *testing.T) {
	t.Parallel()
	for _, version := range []string{kcl27, kcl34, kcl35} {
		t.Run(version, func(t *testing.T) { resume(newFleet(t), version) })
	}
}

func resume(f *fleet, version string) {
	places := map[string]string{}
	for _, cut := range cuts {
		for _, members := range cut.members {
			places[f.put(cut.key, members)] = cut.place
		}
	}
	require.Len(f, places, len(cuts))

	java := f.startJava("java", version, fmt.Sprint("limit=", stint))
	f.await("Java has done its stint", func() bool { return len(f.deliveries()) >= stint*len(cuts) })
	java.stop()
	f.saveTables("stopped")

	millrace, messages := f.subscribe("millrace", connector.SubscriberConfig{DrainTimeout: time.Second})
	// The message after each shard's stint is left unacked.
	offered := map[string]int{}
	for range (stint + 1) * len(cuts) {
		select {
		case msg, open := <-messages:
			require.True(f, open, "the subscription has ended")
			shard := msg.Metadata[connector.MetadataShard]
			if offered[shard]++; offered[shard] <= stint {
				millrace.ack(msg)
			}
		case <-time.After(patience):
			f.Fatalf("millrace has only been offered %v\n%s", offered, f.describe())
		}
	}
	millrace.stop()

	f.startJava("java", version)
	f.requireNothingLost()
	assert.Empty(f, f.repeats())
	turns := slices.Concat(
		slices.Repeat([]string{"java"}, stint), slices.Repeat([]string{"millrace"}, stint), slices.Repeat([]string{"java"}, stint))
	readers := map[string][]string{}
	for _, d := range f.deliveries() {
		readers[d.shard] = append(readers[d.shard], d.worker)
	}
	for shard, place := range places {
		assert.Equal(f, turns, readers[shard], "when each stops %s", place)
	}
}
