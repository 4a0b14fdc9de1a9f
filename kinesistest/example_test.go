package kinesistest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/millrace/millrace/kinesistest"
)

// Set the stage with the server's methods, then read a closed shard to its end
// with the real SDK.
func Example() {
	server := kinesistest.New(kinesistest.Options{})
	defer server.Close()
	if err := server.CreateStream("orders", 1); err != nil {
		log.Fatal(err)
	}
	stored, err := server.Put("orders", "customer-7", []byte("two teapots"))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := server.Split("orders", stored.Shard); err != nil {
		log.Fatal(err)
	}

	ctx, client := context.Background(), server.Client()
	start, err := client.GetShardIterator(ctx, &kinesis.GetShardIteratorInput{
		StreamName:        aws.String("orders"),
		ShardId:           &stored.Shard,
		ShardIteratorType: types.ShardIteratorTypeTrimHorizon,
	})
	if err != nil {
		log.Fatal(err)
	}
	page, err := client.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: start.ShardIterator})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %s\n", *page.Records[0].PartitionKey, page.Records[0].Data)
	for _, child := range page.ChildShards {
		fmt.Println("next:", *child.ShardId)
	}
	// Output:
	// customer-7: two teapots
	// next: shardId-000000000001
	// next: shardId-000000000002
}

func ExampleServer_SetHook() {
	server := kinesistest.New(kinesistest.Options{})
	defer server.Close()
	if err := server.CreateStream("orders", 1); err != nil {
		log.Fatal(err)
	}
	server.SetHook(func(r kinesistest.Request) kinesistest.Fault {
		if r.Operation == "PutRecords" {
			return kinesistest.Fault{FailEntries: map[int]string{1: "InternalFailure"}}
		}
		return kinesistest.Fault{}
	})

	out, err := server.Client().PutRecords(context.Background(), &kinesis.PutRecordsInput{
		StreamName: aws.String("orders"),
		Records: []types.PutRecordsRequestEntry{
			{PartitionKey: aws.String("a"), Data: []byte("stored")},
			{PartitionKey: aws.String("b"), Data: []byte("refused")},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(*out.FailedRecordCount, *out.Records[1].ErrorCode)
	// Output: 1 InternalFailure
}
