package kafka

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// dawdler pauses the buffering of a round, so that a broker has time to answer its start.
type dawdler struct{ before *kgo.Record }

func (d dawdler) OnProduceRecordBuffered(record *kgo.Record) {
	if record == d.before {
		time.Sleep(200 * time.Millisecond)
	}
}

func TestARefusalInMidRoundLetsNoLaterRecordOvertake(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.MessageTooLarge, kerr.TopicAuthorizationFailed} {
		t.Run(refusal.Message, func(t *testing.T) {
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
			require.NoError(t, err)
			defer cluster.Close()
			first, second := &kgo.Record{Value: []byte("first")}, &kgo.Record{Value: []byte("second")}

			// This client sends at once, as the sink's does while a send loop is left running.
			gate := new(gate)
			client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic("orders"),
				kgo.ProducerLinger(0), kgo.WithHooks(gate, dawdler{before: second}), kgo.DisableClientMetrics())
			require.NoError(t, err)
			p := startProducer(client, gate)
			defer p.close()
			require.Equal(t, []error{nil}, p.produce(t.Context(), []*kgo.Record{{}}))

			cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: refusal})
			round := &request{records: []*kgo.Record{first, second}, results: make([]error, 2)}
			p.flush(t.Context(), round)
			require.ErrorIs(t, round.results[0], refusal)
			require.ErrorIs(t, round.results[1], refusal)
			require.EqualValues(t, 1, cluster.PartitionInfos("orders")[0].HighWatermark, "records stored")
		})
	}
}
