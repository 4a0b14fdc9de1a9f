//go:build interop

package interop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/interop/internal/servers"
	"github.com/millrace/millrace/kinesistest"
	"github.com/millrace/millrace/lease/memory"
)

// aggRecord is an aggregate or one of its members, as testdata/aggregation.js has them.
type aggRecord struct {
	Key  string `json:"partitionKey"`
	Data []byte `json:"data"`
}

func runAgg(t *testing.T, verb string, in []aggRecord) (out []aggRecord) {
	t.Helper()
	input, err := json.Marshal(in)
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "node", "testdata/aggregation.js", servers.Tool(t, "aggregation", "node_modules/aws-kinesis-agg"), verb)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), os.Stderr
	output, err := cmd.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(output, &out))
	return out
}

// aggMembers has enough keys and bytes for indexes and lengths of several varint
// sizes, and is too large for one aggregate.
func aggMembers() (members []aggRecord) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 600 {
		data := make([]byte, []int{1, 127, 128, 900, 17_000, 3, 40}[i%7])
		_, _ = random.Read(data)
		members = append(members, aggRecord{Key: fmt.Sprintf("clé-%d", i%150), Data: data})
	}
	return members
}

func aggByKey(records []aggRecord) map[string][][]byte {
	data := map[string][][]byte{}
	for _, r := range records {
		data[r.Key] = append(data[r.Key], r.Data)
	}
	return data
}

func TestAWSDeaggregatesWhatThePublisherWrites(t *testing.T) {
	t.Parallel()
	server := kinesistest.New(kinesistest.Options{})
	require.NoError(t, server.CreateStream("events", 1))
	pub, err := connector.NewPublisher(connector.PublisherConfig{AWSConfig: server.AWSConfig()}, nil)
	require.NoError(t, err)
	defer pub.Close()

	members := append(aggMembers(), aggRecord{Key: "clé-0", Data: []byte{}}, aggRecord{Key: "clé-0", Data: make([]byte, 1_000_000)})
	var messages []*message.Message
	for _, m := range members {
		msg := message.NewMessage(watermill.NewUUID(), m.Data)
		msg.Metadata = message.Metadata{connector.MetadataKey: m.Key, "colour": "grün", "blank": ""}
		messages = append(messages, msg)
	}
	require.NoError(t, pub.Publish("events", messages...))

	stored, err := server.Records("events", "shardId-000000000000")
	require.NoError(t, err)
	require.Less(t, len(stored), len(members)/2, "the messages were not aggregated")
	var aggregates []aggRecord
	for _, r := range stored {
		aggregates = append(aggregates, aggRecord{Key: "not a member's key", Data: r.Data})
	}
	assert.Equal(t, aggByKey(members), aggByKey(runAgg(t, "unpack", aggregates)))
}

func TestTheSubscriberReadsWhatAWSAggregates(t *testing.T) {
	t.Parallel()
	server := kinesistest.New(kinesistest.Options{})
	require.NoError(t, server.CreateStream("events", 1))
	members := aggMembers()
	aggregates := runAgg(t, "pack", members)
	require.Len(t, aggregates, 2)
	for _, a := range aggregates {
		_, err := server.Put("events", a.Key, a.Data)
		require.NoError(t, err)
	}

	sub, err := connector.NewSubscriber(connector.SubscriberConfig{AWSConfig: server.AWSConfig(), ConsumerGroup: "agg", LeaseStore: memory.New()}, nil)
	require.NoError(t, err)
	defer sub.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	messages, err := sub.Subscribe(ctx, "events")
	require.NoError(t, err)
	var got []aggRecord
	for msg := range messages {
		if got = append(got, aggRecord{Key: msg.Metadata[connector.MetadataKey], Data: msg.Payload}); len(got) == len(members) {
			cancel()
		}
		msg.Ack()
	}
	assert.Equal(t, members, got)
}
