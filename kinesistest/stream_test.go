package kinesistest_test

import (
	"slices"
	"testing"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/kinesistest"
)

func TestIteratorsAndTokensExpire(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		must(f.Split(orders, shard0))
		iterator := f.oldest()
		next := &kinesis.ListShardsInput{NextToken: must(f.sdk.ListShards(f.ctx, &kinesis.ListShardsInput{StreamName: new(orders), MaxResults: new(int32(1))})).NextToken}
		time.Sleep(5 * time.Minute)
		require.NoError(t, errorOf(f.read(iterator)))
		require.NoError(t, errorOf(f.sdk.ListShards(f.ctx, next)))
		refused(t, errorOf(f.sdk.ListShards(f.ctx, &kinesis.ListShardsInput{NextToken: next.NextToken, StreamARN: new(ordersARN)})), invalidArgument)
		time.Sleep(time.Second)
		refused(t, errorOf(f.read(iterator)), "ExpiredIteratorException")
		refused(t, errorOf(f.sdk.ListShards(f.ctx, next)), "ExpiredNextTokenException")
	})
}

func TestRecordsAndClosedShardsAgeOut(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		checkpoint := f.put("read")
		f.put("lost")
		time.Sleep(time.Hour)
		f.put("kept")
		must(f.Split(orders, shard0))
		horizon := &types.ShardFilter{Type: "AT_TRIM_HORIZON"}

		time.Sleep(23*time.Hour + time.Second)
		require.Equal(t, []string{"kept"}, payloads(must(f.read(must(f.after(shard0, checkpoint.Sequence)).ShardIterator)).Records))
		require.Equal(t, []string{shard0}, f.list(horizon))

		time.Sleep(time.Hour)
		must(f.sdk.IncreaseStreamRetentionPeriod(f.ctx, &kinesis.IncreaseStreamRetentionPeriodInput{StreamName: new(orders), RetentionPeriodHours: new(int32(48))}))
		require.Equal(t, []string{shard1, shard2}, f.list(nil), "longer retention brings nothing back")
		require.Equal(t, []string{shard1, shard2}, f.list(horizon))
		refused(t, errorOf(f.after(shard0, checkpoint.Sequence)), notFound)
	})
}

func TestTimestampFiltersSurvivePaging(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		start := time.Now()
		time.Sleep(time.Hour)
		must(f.Split(orders, shard0))
		time.Sleep(time.Hour)
		shard3 := must(f.Merge(orders, shard1, shard2))
		f.inject("ListShards", kinesistest.Fault{PageSize: 1})
		between := new(start.Add(90 * time.Minute))
		require.Equal(t, []string{shard0}, f.list(&types.ShardFilter{Type: "AT_TIMESTAMP", Timestamp: new(start.Add(-time.Hour))}))
		require.Equal(t, []string{shard1, shard2}, f.list(&types.ShardFilter{Type: "AT_TIMESTAMP", Timestamp: between}))
		require.Equal(t, []string{shard1, shard2, shard3}, f.list(&types.ShardFilter{Type: "FROM_TIMESTAMP", Timestamp: between}))
	})
}

func TestLagIsZeroOnlyWhenCaughtUp(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		f.put("a")
		f.put("b")
		f.inject("GetRecords", kinesistest.Fault{PageSize: 1})
		require.EqualValues(t, 1, *must(f.read(f.oldest())).MillisBehindLatest)
		time.Sleep(time.Minute)
		first := must(f.read(f.oldest()))
		require.EqualValues(t, 60000, *first.MillisBehindLatest)
		require.Zero(t, *must(f.read(first.NextShardIterator)).MillisBehindLatest)
	})
}

func TestPositionsBelongToOneShardOfOneStream(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		old, iterator, created := f.put("a"), f.oldest(), f.summary().StreamCreationTimestamp
		must(f.Split(orders, shard0))
		refused(t, errorOf(f.after(shard1, old.Sequence)), invalidArgument)

		require.NoError(t, f.DeleteStream(orders))
		require.NoError(t, f.CreateStream(orders, 1))
		require.Greater(t, f.summary().StreamCreationTimestamp.Unix(), created.Unix())
		refused(t, errorOf(f.after(shard0, old.Sequence)), invalidArgument)
		refused(t, errorOf(f.read(iterator)), notFound)
		refused(t, errorOf(f.sdk.ListShards(f.ctx, &kinesis.ListShardsInput{StreamName: new(orders), StreamCreationTimestamp: created})), notFound)
	})
}

func TestAnotherAccountsStreamNeedsItsARN(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		const theirs = "arn:aws:kinesis:us-east-1:999999999999:stream/" + orders
		require.NoError(t, f.CreateStream(theirs, 3))
		require.Len(t, must(f.sdk.ListShards(f.ctx, &kinesis.ListShardsInput{StreamARN: new(theirs)})).Shards, 3)
		require.Len(t, f.list(nil), 1)
		require.Equal(t, []string{orders}, must(f.sdk.ListStreams(f.ctx, &kinesis.ListStreamsInput{})).StreamNames)
		refused(t, errorOf(f.sdk.GetRecords(f.ctx, &kinesis.GetRecordsInput{StreamARN: new(theirs), ShardIterator: f.oldest()})), invalidArgument)
	})
}

func TestAutoDistributionIgnoresKeys(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		must(f.Split(orders, shard0))
		keyless := &kinesis.PutRecordInput{StreamName: new(orders), Data: []byte("x")}
		auto := &kinesis.UpdateStreamRecordDistributionStrategyInput{StreamARN: new(ordersARN), RecordDistributionStrategy: "AUTO"}
		refused(t, errorOf(f.sdk.PutRecord(f.ctx, keyless)), validation)
		refused(t, errorOf(f.sdk.UpdateStreamRecordDistributionStrategy(f.ctx, auto)), invalidArgument)
		require.Empty(t, f.summary().RecordDistributionStrategy)

		must(f.sdk.UpdateStreamMode(f.ctx, &kinesis.UpdateStreamModeInput{StreamARN: new(ordersARN), StreamModeDetails: &types.StreamModeDetails{StreamMode: "ON_DEMAND"}}))
		must(f.sdk.UpdateStreamRecordDistributionStrategy(f.ctx, auto))
		require.Equal(t, types.RecordDistributionStrategyAuto, f.summary().RecordDistributionStrategy)
		a, b := f.put("a"), f.put("b")
		require.NotEqual(t, a.Shard, b.Shard)

		must(f.sdk.PutRecord(f.ctx, keyless))
		page := must(f.read(must(f.after(a.Shard, a.Sequence)).ShardIterator))
		require.Nil(t, page.Records[0].PartitionKey)
	})
}

func TestSizeLimits(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		batch := func(n, size int) error {
			entries := slices.Repeat([]types.PutRecordsRequestEntry{{PartitionKey: new("key"), Data: make([]byte, size)}}, n)
			return errorOf(f.sdk.PutRecords(f.ctx, &kinesis.PutRecordsInput{StreamName: new(orders), Records: entries}))
		}
		const most = 1<<20 - len("key")
		refused(t, batch(501, 1), validation)
		refused(t, batch(11, most), invalidArgument)
		refused(t, batch(1, most+1), validation)
		require.NoError(t, batch(1, most))
		must(f.sdk.UpdateMaxRecordSize(f.ctx, &kinesis.UpdateMaxRecordSizeInput{StreamARN: new(ordersARN), MaxRecordSizeInKiB: new(int32(10240))}))
		must(f.Put(orders, "key", make([]byte, 9<<20)))
		require.Len(t, must(f.read(f.oldest())).Records, 1, "a reply holds at most 10 MiB")
	})
}

func TestUpdateShardCountToUnevenTargets(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		for _, n := range []int{2, 3, 5, 7, 4} {
			must(f.sdk.UpdateShardCount(f.ctx, &kinesis.UpdateShardCountInput{StreamName: new(orders), TargetShardCount: new(int32(n)), ScalingType: "UNIFORM_SCALING"}))
			require.NoError(t, f.CreateStream("fresh", n))
			got := must(f.OpenShards(orders))
			require.Len(t, got, n)
			for i, want := range must(f.OpenShards("fresh")) {
				require.Equal(t, want.StartingHashKey, got[i].StartingHashKey)
				require.Equal(t, want.EndingHashKey, got[i].EndingHashKey)
			}
			require.NoError(t, f.DeleteStream("fresh"))
		}
	})
}

func TestDryRunChecksAndChangesNothing(t *testing.T) {
	simulate(t, kinesistest.Options{}, func(t *testing.T, f *fixture) {
		const passed = "DryRunOperationException"
		put := &kinesis.PutRecordInput{StreamName: new(orders), PartitionKey: new("key"), Data: []byte("x"), DryRun: new(true)}
		refused(t, errorOf(f.sdk.PutRecord(f.ctx, put)), passed)
		refused(t, errorOf(f.sdk.GetRecords(f.ctx, &kinesis.GetRecordsInput{ShardIterator: f.oldest(), DryRun: new(true)})), passed)
		require.Empty(t, must(f.Records(orders, shard0)))
		put.StreamName = new("missing")
		refused(t, errorOf(f.sdk.PutRecord(f.ctx, put)), notFound)
	})
}

func TestChangesTakeTheSettleTime(t *testing.T) {
	simulate(t, kinesistest.Options{SettleTime: 10 * time.Second}, func(t *testing.T, f *fixture) {
		require.NoError(t, f.DeleteStream(orders))
		must(f.sdk.CreateStream(f.ctx, &kinesis.CreateStreamInput{StreamName: new(orders), ShardCount: new(int32(1))}))
		require.Equal(t, types.StreamStatusCreating, f.summary().StreamStatus)
		refused(t, errorOf(f.sdk.ListShards(f.ctx, &kinesis.ListShardsInput{StreamName: new(orders)})), inUse)
		time.Sleep(10 * time.Second)

		scale := &kinesis.UpdateShardCountInput{StreamName: new(orders), TargetShardCount: new(int32(2)), ScalingType: "UNIFORM_SCALING"}
		must(f.sdk.UpdateShardCount(f.ctx, scale))
		refused(t, errorOf(f.sdk.UpdateShardCount(f.ctx, scale)), inUse)
		require.NoError(t, f.sdkPut(f.ctx, []byte("writes go on")))
	})
}

func TestRateLimits(t *testing.T) {
	simulate(t, kinesistest.Options{RateLimits: true}, func(t *testing.T, f *fixture) {
		iterator := f.oldest()
		for range 5 {
			must(f.read(iterator))
		}
		refused(t, errorOf(f.read(iterator)), throttled)
		time.Sleep(200 * time.Millisecond)
		must(f.read(iterator))

		entries := slices.Repeat([]types.PutRecordsRequestEntry{{PartitionKey: new("key"), Data: []byte("x")}}, 400)
		for _, want := range []int32{0, 0, 200} {
			require.Equal(t, want, *must(f.sdk.PutRecords(f.ctx, &kinesis.PutRecordsInput{StreamName: new(orders), Records: entries})).FailedRecordCount)
		}

		must(f.PutToShard(orders, shard0, "key", make([]byte, 4<<20)))
		time.Sleep(time.Second)
		iterator = must(f.read(iterator)).NextShardIterator
		time.Sleep(time.Second)
		refused(t, errorOf(f.read(iterator)), throttled)
		time.Sleep(time.Second)
		must(f.read(iterator))
	})
}

func TestDateHeaderFollowsTheServersClock(t *testing.T) {
	onBothTransports(t, func(t *testing.T, f *fixture) {
		f.Advance(48 * time.Hour)
		out := must(f.sdk.ListStreams(f.ctx, &kinesis.ListStreamsInput{}))
		date, _ := awsmiddleware.GetServerTime(out.ResultMetadata)
		require.WithinDuration(t, time.Now().Add(48*time.Hour), date, time.Hour)
	})
}

func BenchmarkIdlePoll(b *testing.B) {
	for name, shards := range map[string]int{"1 shard": 1, "1000 shards": 1000} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b, kinesistest.New(kinesistest.Options{}))
			require.NoError(b, f.DeleteStream(orders))
			require.NoError(b, f.CreateStream(orders, shards))
			for iterator := f.oldest(); b.Loop(); {
				iterator = must(f.read(iterator)).NextShardIterator
			}
		})
	}
}
