package connector_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
)

func unmarshalingWith(u connector.Unmarshaler) option {
	return func(c *connector.SubscriberConfig) { c.Unmarshaler = u }
}

var byWord = unmarshalingWith(connector.UnmarshalerFunc(func(record connector.Record) (words []connector.Record, err error) {
	switch string(record.Data) {
	case "fail":
		return nil, errors.New("unreadable")
	case "panic":
		panic("unreadable")
	}
	for word := range bytes.FieldsSeq(record.Data) {
		words = append(words, connector.Record{Data: word})
	}
	return words, nil
}))

// putData stores a record under one fixed key, and returns its sequence number.
func (r *rig) putData(stream string, data []byte) string {
	record, err := r.kinesis.Put(stream, "key", data)
	require.NoError(r.t, err)
	return record.Sequence
}

func gzipped(text string) []byte {
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	_, _ = zipper.Write([]byte(text)) // a Buffer takes everything
	_ = zipper.Close()
	return out.Bytes()
}

func TestAnExpandedRecordIsCheckpointedOnlyWhole(t *testing.T) {
	for _, order := range []connector.Order{connector.OrderShard, connector.OrderKey} {
		simulate(t, 1, func(r *rig) {
			before, expanded := r.putData(topic, []byte("zero")), r.putData(topic, []byte("one two three"))
			first := r.subscriber("a", byWord, ordered(order))
			messages, err := first.Subscribe(context.Background(), topic)
			require.NoError(r.t, err)
			r.receiveAcked(messages)
			one := r.receiveAcked(messages)
			r.receive(messages).Nack()
			two := r.receive(messages)
			assert.Equal(r.t, "two", string(two.Payload), "only the nacked part comes again")
			assert.NotEqual(r.t, one.UUID, two.UUID)
			time.Sleep(10 * time.Second)
			require.NoError(r.t, first.Close())
			assert.Equal(r.t, before, r.lease(0).Checkpoint.Sequence)

			messages = r.channel(topic, byWord, ordered(order))
			assert.Equal(r.t, one.UUID, r.receiveAcked(messages).UUID)
			assert.Equal(r.t, two.UUID, r.receiveAcked(messages).UUID)
			assert.Equal(r.t, "three", string(r.receiveAcked(messages).Payload))
			time.Sleep(10 * time.Second)
			assert.Equal(r.t, expanded, r.lease(0).Checkpoint.Sequence)
		})
	}
}

func TestADrainFinishesAnExpandedRecordThatIsBegun(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		begun := r.putData(topic, []byte("one two three"))
		r.putData(topic, []byte("four"))
		ctx, cancel := context.WithCancel(context.Background())
		messages, err := r.subscriber("a", byWord).Subscribe(ctx, topic)
		require.NoError(r.t, err)
		one := r.receive(messages)
		cancel()
		time.Sleep(time.Second)
		one.Ack()
		var rest []string
		for msg := range messages {
			rest = append(rest, string(msg.Payload))
			msg.Ack()
		}
		assert.Equal(r.t, []string{"two", "three"}, rest)
		assert.Equal(r.t, begun, r.lease(0).Checkpoint.Sequence)
	})
}

func TestARecordThatCannotBeUnmarshaledIsDeliveredAsItCame(t *testing.T) {
	for _, bad := range []string{"fail", "panic"} {
		simulate(t, 1, func(r *rig) {
			sequence := r.putData(topic, []byte(bad))
			r.putData(topic, []byte("next"))
			sub := r.subscriber("a", byWord)
			messages, err := sub.Subscribe(context.Background(), topic)
			require.NoError(r.t, err)
			msg := r.receiveAcked(messages)
			assert.Equal(r.t, bad, string(msg.Payload))
			assert.Contains(r.t, msg.Metadata[connector.MetadataUnmarshalError], "unreadable")
			assert.NotContains(r.t, r.receiveAcked(messages).Metadata, connector.MetadataUnmarshalError)
			assert.ErrorContains(r.t, <-sub.Faults(), sequence)
		})
	}
}

func TestBatchesAreCutAfterUnmarshaling(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		r.putData(topic, []byte("a b c"))
		last := r.putData(topic, []byte("d e"))
		sub := r.subscriber("a", byWord, func(c *connector.SubscriberConfig) { c.Batch.Records = 2 })
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		var batches []string
		require.NoError(r.t, sub.ConsumeBatches(ctx, topic, func(_ context.Context, records []connector.Record) error {
			var words []byte
			for _, record := range records {
				words = append(words, record.Data...)
			}
			batches = append(batches, string(words))
			return nil
		}))
		assert.Equal(r.t, []string{"ab", "cd", "e"}, batches)
		assert.Equal(r.t, last, r.lease(0).Checkpoint.Sequence)
	})
}

func TestCloudWatchLogsYieldEventsAndPassOverControlMessages(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		r.putData(topic, gzipped(`{"messageType":"DATA_MESSAGE","owner":"111122223333","logGroup":"/app","logStream":"web-1",
			"logEvents":[{"id":"71","timestamp":1700000000250,"message":"started"},{"id":"72","timestamp":1700000001000,"message":"ready"}]}`))
		r.putData(topic, []byte("plain"))
		control := r.putData(topic, gzipped(`{"messageType":"CONTROL_MESSAGE","logEvents":[{"id":"","timestamp":1,"message":"probe"}]}`))

		messages := r.channel(topic, unmarshalingWith(connector.CloudWatchLogsUnmarshaler{}))
		first := r.receiveAcked(messages)
		assert.Equal(r.t, "started", string(first.Payload))
		assert.Subset(r.t, map[string]string(first.Metadata), map[string]string{
			connector.MetadataLogOwner: "111122223333", connector.MetadataLogGroup: "/app", connector.MetadataLogStream: "web-1",
			connector.MetadataLogEventID: "71", connector.MetadataLogTime: "2023-11-14T22:13:20.25Z", connector.MetadataStream: topic,
		})
		assert.Equal(r.t, "ready", string(r.receiveAcked(messages).Payload))
		assert.Contains(r.t, r.receiveAcked(messages).Metadata[connector.MetadataUnmarshalError], "not gzip")
		time.Sleep(10 * time.Second)
		assert.Equal(r.t, control, r.lease(0).Checkpoint.Sequence)
	})
}
