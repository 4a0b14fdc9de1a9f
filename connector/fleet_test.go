package connector_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
)

func ordered(order connector.Order) option {
	return func(c *connector.SubscriberConfig) { c.Order = order }
}

func (r *rig) spread() []int { return slices.Sorted(maps.Values(r.held())) }

// startThree returns a balanced fleet that w0 leads.
func (r *rig) startThree(handle func(*message.Message), options ...option) []member {
	fleet := []member{r.start("w0", handle, options...)}
	time.Sleep(time.Second)
	fleet = append(fleet, r.start("w1", handle, options...), r.start("w2", handle, options...))
	time.Sleep(3 * time.Second)
	return fleet
}

func TestScalingOutAndARollingRestartRepeatNothingAndPauseUnderASecond(t *testing.T) {
	for _, order := range []connector.Order{connector.OrderShard, connector.OrderKey} {
		t.Run(string(order), func(t *testing.T) {
			simulate(t, 8, func(r *rig) {
				handle := func(msg *message.Message) {
					time.Sleep(time.Duration(msg.UUID[0]%4) * time.Millisecond)
					r.ack(msg)
				}
				stop := r.produce()
				fleet := r.startThree(handle, ordered(order))
				assert.Equal(r.t, []int{2, 3, 3}, r.spread())
				assert.Equal(r.t, "w0", r.image().Lock.Owner)

				for i, m := range fleet {
					require.NoError(r.t, m.Close())
					r.start(fmt.Sprint("new", i), handle, ordered(order))
					time.Sleep(4 * time.Second)
					assert.Equal(r.t, []int{2, 3, 3}, r.spread())
				}
				stop()
				time.Sleep(time.Second)
				assert.Zero(r.t, r.complete())
				assert.Less(r.t, r.pause(), time.Second)
			})
		})
	}
}

func TestACrashPausesForTheFailoverTimeAndRepeatsOnlySinceTheCheckpoint(t *testing.T) {
	for victim, role := range []string{"leader", "deputy", "follower"} {
		t.Run(role, func(t *testing.T) {
			simulate(t, 8, func(r *rig) {
				stop := r.produce()
				fleet := r.startThree(r.ack)
				time.Sleep(7 * time.Second)
				fleet[victim].crash()
				time.Sleep(15 * time.Second)
				stop()
				time.Sleep(time.Second)

				const oneCheckpointOfAllShards = 1400
				assert.Less(r.t, r.complete(), oneCheckpointOfAllShards)
				assert.Less(r.t, r.pause(), 13*time.Second)
				held := r.held()
				assert.Equal(r.t, 8, held[fmt.Sprint("w", (victim+1)%3)]+held[fmt.Sprint("w", (victim+2)%3)])
			})
		})
	}
}

func TestReshardsUnderLoadKeepEveryKeyInOrder(t *testing.T) {
	simulate(t, 2, func(r *rig) {
		stop := r.produce()
		r.startThree(r.ack)
		for _, reshard := range []func(){
			func() { r.split(0) }, func() { r.merge(3, 1) }, func() { r.split(4) }, func() { r.merge(2, 5); r.merge(7, 6) },
		} {
			reshard()
			time.Sleep(2 * time.Second)
		}
		stop()
		time.Sleep(time.Second)
		assert.Zero(r.t, r.complete())
		assert.Less(r.t, r.pause(), time.Second)
		for shard := range 8 {
			assert.True(r.t, r.lease(shard).Finished())
			assert.Empty(r.t, r.lease(shard).Owner)
		}
	})
}
