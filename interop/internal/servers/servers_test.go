//go:build interop

package servers_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	tables "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/local"
	"github.com/millrace/millrace/interop/internal/servers"
)

func TestKinesaliteTakesARNsAndFilters(t *testing.T) {
	t.Parallel()
	ctx, name := t.Context(), aws.String("orders")
	client := kinesis.NewFromConfig(local.Endpoints{KinesisURL: servers.Kinesalite(t)}.AWSConfig())
	awaitActive := func() (arn *string) {
		require.Eventually(t, func() bool {
			out, err := client.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: name})
			if err != nil {
				return false
			}
			arn = out.StreamDescriptionSummary.StreamARN
			return out.StreamDescriptionSummary.StreamStatus == types.StreamStatusActive
		}, time.Minute, 50*time.Millisecond)
		return arn
	}
	before := time.Now().Add(-time.Minute)
	_, err := client.CreateStream(ctx, &kinesis.CreateStreamInput{StreamName: name, ShardCount: aws.Int32(1)})
	require.NoError(t, err)
	_, err = client.SplitShard(ctx, &kinesis.SplitShardInput{StreamARN: awaitActive(), ShardToSplit: aws.String("shardId-000000000000"), NewStartingHashKey: aws.String("1000")})
	require.NoError(t, err)
	arn := awaitActive()
	after := time.Now().Add(time.Minute)

	for want, filters := range map[string][]types.ShardFilter{
		"0":   {{Type: "AT_TRIM_HORIZON"}, {Type: "AT_TIMESTAMP", Timestamp: &before}},
		"12":  {{Type: "AT_LATEST"}, {Type: "AT_TIMESTAMP", Timestamp: &after}, {Type: "FROM_TIMESTAMP", Timestamp: &after}},
		"012": {{Type: "FROM_TRIM_HORIZON"}, {Type: "FROM_TIMESTAMP", Timestamp: &before}},
	} {
		for _, filter := range filters {
			out, err := client.ListShards(ctx, &kinesis.ListShardsInput{StreamARN: arn, ShardFilter: &filter})
			require.NoError(t, err)
			got := ""
			for _, s := range out.Shards {
				got += (*s.ShardId)[len(*s.ShardId)-1:]
			}
			assert.Equal(t, want, got, filter.Type)
		}
	}
}

func TestOneConditionalWriteWins(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) string{"dynalite": servers.Dynalite, "moto": servers.Moto} {
		t.Run(name, func(t *testing.T) {
			ctx, table := t.Context(), aws.String("leases")
			client := dynamodb.NewFromConfig(local.Endpoints{DynamoURL: start(t)}.AWSConfig())
			_, err := client.CreateTable(ctx, &dynamodb.CreateTableInput{
				TableName: table, BillingMode: "PAY_PER_REQUEST",
				KeySchema:            []tables.KeySchemaElement{{AttributeName: aws.String("id"), KeyType: "HASH"}},
				AttributeDefinitions: []tables.AttributeDefinition{{AttributeName: aws.String("id"), AttributeType: "S"}},
			})
			require.NoError(t, err)
			waiter := dynamodb.NewTableExistsWaiter(client, func(o *dynamodb.TableExistsWaiterOptions) {
				o.MinDelay, o.MaxDelay = 50*time.Millisecond, time.Second
			})
			require.NoError(t, waiter.Wait(ctx, &dynamodb.DescribeTableInput{TableName: table}, time.Minute))

			var won atomic.Int32
			var writers sync.WaitGroup
			for range 16 {
				writers.Go(func() {
					_, err := client.PutItem(ctx, &dynamodb.PutItemInput{
						TableName: table, ConditionExpression: aws.String("attribute_not_exists(id)"),
						Item: map[string]tables.AttributeValue{"id": &tables.AttributeValueMemberS{Value: "lock"}},
					})
					if _, lost := errors.AsType[*tables.ConditionalCheckFailedException](err); !lost && assert.NoError(t, err) {
						won.Add(1)
					}
				})
			}
			writers.Wait()
			require.EqualValues(t, 1, won.Load())
		})
	}
}
