package connector_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/kinesistest"
)

func starting(start connector.Start) option {
	return func(c *connector.SubscriberConfig) { c.Start = start }
}

// skip makes the ledger expect only the records that follow.
func (r *rig) skip() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, n := range r.written {
		r.next[key] = n
	}
}

func TestRecordsOnBothSidesOfAnEarlierSplitAllArrive(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		r.put(100)
		r.split(0)
		r.put(100)
		r.start("w", r.ack)
		time.Sleep(time.Second)
		assert.Zero(r.t, r.complete())
	})
}

func TestAHeldAckKeepsBackShardEndAndTheChildren(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		handle, release := r.holding("key-9", 0)
		r.start("w", handle, starting(connector.StartLatest()), ordered(connector.OrderKey))
		r.put(10)
		r.split(0)
		r.put(10)
		time.Sleep(2 * time.Minute)
		assert.False(r.t, r.lease(0).Finished())
		assert.Equal(r.t, 9, r.delivered())

		release()
		time.Sleep(time.Second)
		assert.Zero(r.t, r.complete())
		assert.True(r.t, r.lease(0).Finished())
		assert.Equal(r.t, []string{shardID(1), shardID(2)}, r.lease(0).Children)
	})
}

func TestAParentsHeldRecordReturnsAfterACrash(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		handle, _ := r.holding("key-9", 0)
		first := r.start("first", handle)
		r.put(10)
		r.split(0)
		r.put(10)
		time.Sleep(time.Minute)
		first.crash()
		r.start("second", r.ack)
		time.Sleep(15 * time.Second)
		assert.Zero(r.t, r.complete())
	})
}

func TestAMergedChildWaitsForBothParents(t *testing.T) {
	for name, reshard := range map[string]func(*rig){
		"both have leases":     func(r *rig) { r.merge(0, 1) },
		"one is still to come": func(r *rig) { r.split(1); r.put(20); r.merge(0, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 2, func(r *rig) {
				_, err := r.kinesis.PutToShard(topic, shardID(1), "slow", []byte("0"))
				require.NoError(r.t, err)
				r.written["slow"] = 1
				r.put(20)
				reshard(r)
				r.put(20)
				handle, release := r.holding("slow", 0)
				r.startThree(handle)
				time.Sleep(time.Minute)
				assert.True(r.t, r.lease(0).Finished())
				first, _ := r.kinesis.Records(topic, shardID(0))
				assert.Len(r.t, first, r.delivered())

				release()
				time.Sleep(time.Second)
				assert.Zero(r.t, r.complete())
			})
		})
	}
}

func TestEveryCrashPointAroundShardEndRecovers(t *testing.T) {
	// Two children are created, the parent is finished, and two children are taken.
	for writes := range int32(6) {
		simulate(t, 1, func(r *rig) {
			first := r.start("first", r.ack)
			r.put(20)
			time.Sleep(time.Second)
			first.store.writesLeft.Store(writes + 1)
			r.split(0)
			r.put(20)
			time.Sleep(500 * time.Millisecond)
			first.crash()
			r.start("second", r.ack)
			time.Sleep(15 * time.Second)
			r.complete()
			assert.Equal(r.t, map[string]int{"second": 2}, r.held())
		})
	}
}

func TestAnIdleShardFinishesAndItsLeaseGoesWhenItLeavesTheListing(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		r.start("w", r.ack)
		time.Sleep(time.Second)
		r.split(0)
		time.Sleep(2 * time.Minute)
		finished := r.lease(0)
		assert.True(r.t, finished.Finished())
		time.Sleep(time.Minute)
		assert.Equal(r.t, finished, r.lease(0), "nobody renews or takes a finished lease")

		r.kinesis.Advance(25 * time.Hour)
		time.Sleep(time.Minute)
		assert.Zero(r.t, r.lease(0))
		assert.Equal(r.t, map[string]int{"w": 2}, r.held())
	})
}

func TestTheAuditFindsAChildThatKinesisLeftOut(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		var hidden atomic.Bool
		r.kinesis.SetHook(func(kinesistest.Request) kinesistest.Fault {
			if hidden.Load() {
				return kinesistest.Fault{HideShards: []string{shardID(2)}}
			}
			return kinesistest.Fault{PageSize: 1}
		})
		r.start("w", r.ack)
		hidden.Store(true)
		r.split(0)
		r.put(20)
		time.Sleep(time.Minute)
		require.Less(r.t, r.delivered(), 20)
		hidden.Store(false)
		time.Sleep(35 * time.Second)
		assert.Zero(r.t, r.complete())
	})
}

func TestAnExpiredParentDoesNotBlockItsChildren(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		r.split(0)
		r.kinesis.Advance(25 * time.Hour)
		r.put(20)
		r.start("w", r.ack)
		time.Sleep(time.Second)
		assert.Zero(r.t, r.complete())
	})
}

func TestADeletedLeaseIsMadeAgainAndNothingIsLost(t *testing.T) {
	simulate(t, 2, func(r *rig) {
		stop := r.produce()
		r.start("w", r.ack)
		time.Sleep(5 * time.Second)
		require.NoError(r.t, r.store.Delete(context.Background(), r.lease(1)))
		time.Sleep(5 * time.Second)
		stop()
		time.Sleep(time.Second)
		r.complete()
		assert.Equal(r.t, map[string]int{"w": 2}, r.held())
	})
}

func TestLatestIsPinnedOnceByTheServersClock(t *testing.T) {
	for _, skew := range []time.Duration{0, time.Hour + 300*time.Millisecond} {
		simulate(t, 2, func(r *rig) {
			r.kinesis.Advance(skew)
			r.split(0)
			r.put(20)
			r.skip()
			// The first worker stores no checkpoint, and the second starts much later.
			require.NoError(r.t, r.start("first", r.ack, starting(connector.StartLatest())).Close())
			r.put(20)
			r.split(1)
			r.put(20)
			time.Sleep(time.Hour)
			second := r.start("second", r.ack, starting(connector.StartLatest()))
			time.Sleep(time.Second)
			require.NoError(r.t, second.Close())
			assert.Zero(r.t, r.lease(0), "a shard closed before the start needs no lease")

			r.put(50)
			r.start("third", r.ack, starting(connector.StartLatest()))
			time.Sleep(time.Second)
			assert.Zero(r.t, r.complete())
		})
	}
}

func TestAStartTimeSkipsWhatCameBeforeItInEveryLineage(t *testing.T) {
	simulate(t, 2, func(r *rig) {
		r.put(20)
		r.split(0)
		r.put(20)
		r.skip()
		time.Sleep(time.Minute)
		from := time.Now()
		r.put(20)
		r.merge(3, 1)
		r.put(20)
		time.Sleep(time.Minute)

		_, err := r.subscriber("early", starting(connector.StartAt(from.Add(time.Hour)))).Subscribe(r.t.Context(), topic)
		require.ErrorContains(r.t, err, "in the future")
		r.start("w", r.ack, starting(connector.StartAt(from)))
		time.Sleep(time.Second)
		assert.Zero(r.t, r.complete())
	})
}

func TestFanOutFinishesAParentWhoseLastEventIsLost(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		r.start("w", r.ack, func(c *connector.SubscriberConfig) { c.FanOut.Enabled = true })
		r.put(20)
		time.Sleep(2 * time.Second)
		var broken atomic.Bool
		r.kinesis.SetHook(func(request kinesistest.Request) kinesistest.Fault {
			return kinesistest.Fault{Truncate: request.Operation == "SubscribeToShardEvent" && !broken.Swap(true)}
		})
		r.split(0)
		r.put(20)
		time.Sleep(10 * time.Second)
		assert.True(r.t, broken.Load())
		assert.Zero(r.t, r.complete())
	})
}

func TestAChildThatKinesisDoesNotKnowYetIsNotTakenForExpired(t *testing.T) {
	for _, fanOut := range []bool{false, true} {
		simulate(t, 1, func(r *rig) {
			w := r.start("w", r.ack, func(c *connector.SubscriberConfig) { c.FanOut.Enabled = fanOut })
			r.kinesis.SetHook(func(call kinesistest.Request) (f kinesistest.Fault) {
				if call.Operation == "ListShards" {
					f.HideShards = []string{shardID(1), shardID(2)}
				} else if call.Shard > shardID(0) {
					f.Error = "ResourceNotFoundException"
				}
				return f
			})
			r.split(0)
			r.put(20)
			time.Sleep(3 * time.Second)
			r.kinesis.SetHook(nil)
			time.Sleep(time.Minute)
			assert.NoError(r.t, w.Err())
			assert.Zero(r.t, r.complete())
		})
	}
}
