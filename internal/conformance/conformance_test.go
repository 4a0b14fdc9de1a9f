package conformance_test

import (
	"crypto/sha256"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/internal/testenv"
)

func TestPubSub(t *testing.T) { runSuite(t, tests.TestPubSub) }

type suite func(*testing.T, tests.Features, tests.PubSubConstructor, tests.ConsumerGroupPubSubConstructor)

func runSuite(t *testing.T, run suite) {
	features := tests.Features{ConsumerGroups: true, Persistent: true, GuaranteedOrder: true}
	for name, fanOut := range map[string]bool{"polling": false, "fan-out": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			awsConfig := testenv.AWS(t).AWSConfig()
			inGroup := func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
				pub, err := connector.NewPublisher(connector.PublisherConfig{
					AWSConfig: awsConfig,
					// The suite expects order among messages of the same payload.
					PartitionKey: func(_ string, msg *message.Message) (string, error) { return string(msg.Payload), nil },
				}, nil)
				require.NoError(t, err)
				sub, err := connector.NewSubscriber(connector.SubscriberConfig{
					AWSConfig:          awsConfig,
					ConsumerGroup:      group,
					CreateStreamShards: 2,
					FanOut:             connector.FanOut{Enabled: fanOut},
					// The suite nacks one message 300 times, and closes with others unacked.
					NackBackoff:    time.Millisecond,
					MaxNackBackoff: time.Millisecond,
					DrainTimeout:   time.Second,
				}, nil)
				require.NoError(t, err)
				// It also leaves some subscribers open.
				t.Cleanup(func() { assert.NoError(t, sub.Close()) })
				return pub, sub
			}
			run(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) {
				return inGroup(t, fmt.Sprintf("%x", sha256.Sum256([]byte(t.Name()))))
			}, inGroup)
		})
	}
}
