package kinesistest_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/kinesistest"
)

func TestBadRequestsAreNamed(t *testing.T) {
	f := newFixture(t, kinesistest.New(kinesistest.Options{}))
	for _, c := range []struct{ operation, encoding, body, want string }{
		{"CreateQueue", "json", `{}`, "does not implement"},
		{"ListStreams", "cbor", "\xa0", "aws.cborEnabled=false"},
		{"ListStreams", "json", `{"Limit":`, "SerializationException"},
		{"ListShards", "json", `{}`, "Either StreamName or StreamARN"},
		{"ListShards", "json", `{"NextToken":"nonsense"}`, "NextToken is invalid"},
		{"ListShards", "json", `{"StreamName":"` + ordersARN + `"}`, validation},
		{"GetRecords", "json", `{"ShardIterator":"bm9uc2Vuc2U="}`, "Invalid ShardIterator"},
		{"PutRecords", "json", `{"StreamName":"orders"}`, "Records has 0 entries"},
		{"SplitShard", "json", `{"StreamName":"orders","ShardToSplit":"` + shard0 + `","NewStartingHashKey":"0"}`, "is not inside"},
	} {
		request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(c.body))
		request.Header.Set("X-Amz-Target", "Kinesis_20131202."+c.operation)
		request.Header.Set("Content-Type", "application/x-amz-"+c.encoding+"-1.1")
		reply := httptest.NewRecorder()
		f.ServeHTTP(reply, request)
		require.Equal(t, http.StatusBadRequest, reply.Code, c.body)
		require.Contains(t, string(must(io.ReadAll(reply.Body))), c.want)
	}
}

func TestSubscriptionOverCleartextHTTP2(t *testing.T) {
	f := newFixture(t, must(kinesistest.Listen("127.0.0.1:0", kinesistest.Options{})))
	f.put("a")
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client := f.Client(func(o *kinesis.Options) { o.HTTPClient = &http.Client{Transport: transport} })
	out := must(client.SubscribeToShard(f.ctx, &kinesis.SubscribeToShardInput{ConsumerARN: f.register(), ShardId: new(shard0), StartingPosition: &fromOldest}))
	defer out.GetStream().Close()
	require.Equal(t, []string{"a"}, payloads(subscription{out.GetStream()}.next().Records))
}
