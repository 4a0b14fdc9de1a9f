package connector_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/kinesistest"
)

func creatingStreams(c *connector.SubscriberConfig) { c.CreateStreamShards = 3 }

func TestSubscribeInitializeCreatesNothingUnasked(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		creations := r.logRequests("CreateStream", nil)
		assert.NoError(r.t, r.subscriber("a").SubscribeInitialize(topic))
		assert.ErrorIs(r.t, r.subscriber("a").SubscribeInitialize("missing"), connector.ErrNoStream)
		assert.NoError(r.t, r.subscriber("a", creatingStreams).SubscribeInitialize(topic))
		assert.ErrorIs(r.t, r.subscriber("a", creatingStreams).SubscribeInitialize(r.streamARN(topic)+"2"), connector.ErrNoStream)
		assert.Empty(r.t, creations.sizes())
	})
}

func TestRacingInitializersAllWaitForOneNewStream(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		r.kinesis = kinesistest.New(kinesistest.Options{SettleTime: 20 * time.Second})
		creations := r.logRequests("CreateStream", always(kinesistest.Fault{Delay: time.Second}))
		var workers sync.WaitGroup
		for _, id := range []string{"a", "b", "c"} {
			sub := r.subscriber(id, creatingStreams)
			workers.Go(func() {
				assert.NoError(r.t, sub.SubscribeInitialize("new"))
				out, err := r.kinesis.Client().DescribeStreamSummary(context.Background(), &kinesis.DescribeStreamSummaryInput{StreamName: new("new")})
				if assert.NoError(r.t, err) {
					assert.Equal(r.t, types.StreamStatusActive, out.StreamDescriptionSummary.StreamStatus)
					assert.EqualValues(r.t, 3, *out.StreamDescriptionSummary.OpenShardCount)
				}
			})
		}
		workers.Wait()
		assert.Len(r.t, creations.sizes(), 3)
	})
}

func TestSubscribeInitializeNamesTheRemedy(t *testing.T) {
	for code, remedy := range map[string]string{"AccessDeniedException": "allow kinesis:CreateStream", "LimitExceededException": "quota of shards"} {
		simulate(t, 1, func(r *rig) {
			r.logRequests("CreateStream", always(kinesistest.Fault{Error: code}))
			require.ErrorContains(r.t, r.subscriber("a", creatingStreams).SubscribeInitialize("new"), remedy)
		})
	}
}
