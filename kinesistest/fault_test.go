package kinesistest_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/kinesistest"
)

func TestHookSeesWhoAsksForWhat(t *testing.T) {
	onBothTransports(t, func(t *testing.T, f *fixture) {
		iterator, seen := f.oldest(), make(chan kinesistest.Request, 2)
		f.SetHook(func(r kinesistest.Request) kinesistest.Fault {
			seen <- r
			return kinesistest.Fault{Error: "KMSDisabledException"}
		})
		_, err := kinesis.NewFromConfig(f.AWSConfigFor("worker-2")).GetRecords(f.ctx, &kinesis.GetRecordsInput{ShardIterator: iterator})
		require.ErrorAs(t, err, new(*types.KMSDisabledException))
		require.Equal(t, kinesistest.Request{Operation: "GetRecords", Stream: orders, Shard: shard0, AccessKeyID: "worker-2"}, <-seen)

		require.Error(t, f.sdkPut(f.ctx, []byte("x")))
		require.Equal(t, []string{"key"}, (<-seen).Keys)
		require.Empty(t, must(f.Records(orders, shard0)))
	})
}

func TestDelayAndHang(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		f.inject("PutRecord", kinesistest.Fault{Delay: time.Minute})
		start := time.Now()
		require.NoError(t, f.sdkPut(f.ctx, []byte("late")))
		require.Equal(t, time.Minute, time.Since(start))

		f.inject("PutRecord", kinesistest.Fault{Hang: true})
		ctx, cancel := context.WithTimeout(f.ctx, time.Hour)
		defer cancel()
		require.ErrorIs(t, f.sdkPut(ctx, []byte("never")), context.DeadlineExceeded)
		require.Len(t, must(f.Records(orders, shard0)), 1)
	})
}

func TestCloseBreaksAHungRequest(t *testing.T) {
	onBothTransports(t, func(t *testing.T, f *fixture) {
		f.SetHook(func(kinesistest.Request) kinesistest.Fault {
			go f.Close()
			return kinesistest.Fault{Hang: true}
		})
		require.Error(t, f.sdkPut(f.ctx, []byte("x")))
	})
}

func TestLostReplyMakesTheSDKPutTwice(t *testing.T) {
	onBothTransports(t, func(t *testing.T, f *fixture) {
		f.SetHook(func(kinesistest.Request) kinesistest.Fault {
			f.SetHook(nil)
			return kinesistest.Fault{LoseReply: true}
		})
		f.sdk = f.Client()
		require.NoError(t, f.sdkPut(f.ctx, []byte("x")))
		require.Len(t, must(f.Records(orders, shard0)), 2)
	})
}

func TestTruncatedReply(t *testing.T) {
	onBothTransports(t, func(t *testing.T, f *fixture) {
		f.inject("GetRecords", kinesistest.Fault{Truncate: true})
		require.ErrorIs(t, errorOf(f.read(f.oldest())), io.ErrUnexpectedEOF)
	})
}

func TestEmptyPageNeitherSkipsNorEnds(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		f.put("a")
		must(f.Split(orders, shard0))
		f.inject("GetRecords", kinesistest.Fault{EmptyPage: true, Lag: 24 * time.Hour})
		empty := must(f.read(f.oldest()))
		require.Empty(t, empty.Records)
		require.Equal(t, (24 * time.Hour).Milliseconds(), *empty.MillisBehindLatest)
		f.SetHook(nil)
		require.Equal(t, []string{"a"}, payloads(must(f.read(empty.NextShardIterator)).Records))
	})
}

func TestHiddenShard(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		must(f.Split(orders, shard0))
		f.SetHook(func(kinesistest.Request) kinesistest.Fault { return kinesistest.Fault{HideShards: []string{shard1}} })
		require.Equal(t, []string{shard0, shard2}, f.list(nil))
		children := must(f.read(f.oldest())).ChildShards
		require.Len(t, children, 1)
		require.Equal(t, shard2, *children[0].ShardId)
	})
}
