package connector_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/connector"
)

func ExampleSubscriber() {
	server, config := inMemory()
	mustGet(server.Put("orders", "customer-7", []byte("two coffees")))

	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	ctx, stop := context.WithCancel(context.Background()) // or signal.NotifyContext
	defer stop()

	router := message.NewDefaultRouter(nil)
	router.AddConsumerHandler("bill", "orders", sub, func(msg *message.Message) error {
		source, _ := connector.SourceOf(msg)
		fmt.Printf("partition %d, %s: %s\n", source.Partition, source.Key, msg.Payload)
		stop()
		return nil
	})
	orPanic(router.Run(ctx)) // returns once the shard is drained and checkpointed
	orPanic(sub.Err())
	// Output: partition 0, customer-7: two coffees
}

// In OrderKey a slow key holds back only itself.
func ExampleOrder() {
	server, config := inMemory()
	config.Order = connector.OrderKey
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	messages := subscribeTo(sub, "orders")

	mustGet(server.Put("orders", "slow", []byte("slow 1")))
	slow := <-messages
	mustGet(server.Put("orders", "slow", []byte("slow 2")))
	mustGet(server.Put("orders", "quick", []byte("quick 1")))

	printNext(messages)
	slow.Ack()
	printNext(messages)
	// Output:
	// quick 1
	// slow 2
}

// In OrderNone even the messages of one key are in flight together.
func ExampleOrder_none() {
	server, config := inMemory()
	mustGet(server.Put("orders", "customer-7", []byte("tea")))
	mustGet(server.Put("orders", "customer-7", []byte("cake")))

	config.Order = connector.OrderNone
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	messages := subscribeTo(sub, "orders")
	for _, msg := range []*message.Message{<-messages, <-messages} {
		fmt.Println(string(msg.Payload))
		msg.Ack()
	}
	// Unordered output:
	// tea
	// cake
}

func ExampleSubscriber_ConsumeBatches() {
	server, config := inMemory()
	for _, order := range []string{"tea", "cake", "soup"} {
		mustGet(server.Put("orders", "customer-7", []byte(order)))
	}

	config.Batch.Records = 2
	config.Hooks.Revoked = func(_ context.Context, p connector.Partition) { fmt.Println("flush", p.ShardID) }
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	orPanic(sub.ConsumeBatches(ctx, "orders", func(_ context.Context, records []connector.Record) error {
		fmt.Printf("%d starting with %s\n", len(records), records[0].Data)
		if len(records) < 2 {
			stop()
		}
		return nil
	}))
	// Output:
	// 2 starting with tea
	// 1 starting with soup
	// flush shardId-000000000000
}

func ExampleSubscriber_Pause() {
	server, config := inMemory()
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	messages := subscribeTo(sub, "orders")

	orPanic(sub.Pause("orders"))
	mustGet(server.Put("orders", "customer-7", []byte("two coffees")))
	select {
	case <-messages:
	case <-time.After(300 * time.Millisecond):
		fmt.Println("nothing while paused")
	}
	orPanic(sub.Resume("orders"))
	printNext(messages)
	// Output:
	// nothing while paused
	// two coffees
}

func ExampleFanOut() {
	server, config := inMemory()
	config.FanOut.Enabled = true // registers the consumer "billing", unless it exists
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	messages := subscribeTo(sub, "orders")

	mustGet(server.Put("orders", "customer-7", []byte("pushed, not polled")))
	printNext(messages)
	// Output: pushed, not polled
}

// One Subscriber reads many streams, and each subscription ends with its own context.
func ExampleSubscriber_Subscribe_manyStreams() {
	server, config := inMemory()
	orPanic(server.CreateStream("refunds", 1))
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	ctx, stopRefunds := context.WithCancel(context.Background())
	orders, refunds := subscribeTo(sub, "orders"), mustGet(sub.Subscribe(ctx, "refunds"))

	mustGet(server.Put("refunds", "customer-7", []byte("a refund")))
	printNext(refunds)
	stopRefunds()
	mustGet(server.Put("orders", "customer-7", []byte("an order")))
	printNext(orders)
	// Output:
	// a refund
	// an order
}

// A stream is read with another account's credentials, and the leases stay at home.
func ExampleSubscriber_Subscribe_otherAccount() {
	const shipments = "arn:aws:kinesis:us-east-1:999988887777:stream/shipments"
	server, config := inMemory()
	orPanic(server.CreateStream(shipments, 1))
	mustGet(server.Put(shipments, "parcel-1", []byte("on its way")))

	config.KinesisOptions = append(config.KinesisOptions, func(o *kinesis.Options) {
		o.Credentials = credentials.NewStaticCredentialsProvider("partner", "secret", "") // or stscreds.NewAssumeRoleProvider
	})
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	printNext(subscribeTo(sub, shipments))
	// Output: on its way
}

func ExampleSubscriber_SubscribeInitialize() {
	server, config := inMemory()
	config.CreateStreamShards = 2
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()

	orPanic(sub.SubscribeInitialize("refunds"))
	fmt.Println(len(mustGet(server.OpenShards("refunds"))), "shards")
	// Output: 2 shards
}

// A fault that needs an operator closes the channel, and Err says which it was.
func ExampleSubscriber_Err() {
	server, config := inMemory()
	config.StopOnExpiredRecords = true // instead of reporting the loss and reading on
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	messages := subscribeTo(sub, "orders")

	orPanic(server.DeleteStream("orders"))
	for msg := range messages {
		msg.Ack()
	}
	switch err := sub.Err(); {
	case errors.Is(err, connector.ErrRecordsExpired):
		fmt.Println("the checkpoint is older than the stream's retention")
	case errors.Is(err, connector.ErrNoStream):
		fmt.Println("the stream is gone")
	}
	// Output: the stream is gone
}

// ownerWatcher is a cluster.Publisher that reports the leases that have an owner.
type ownerWatcher chan string

func (w ownerWatcher) Publish(_ *cluster.Image, delta cluster.Delta) error {
	for _, l := range delta.Leases {
		if l.Owner != "" {
			select {
			case w <- l.Owner + " has " + l.ShardID:
			default: // the example reads only the first
			}
		}
	}
	return nil
}

func (ownerWatcher) Close() {}

func ExampleSubscriber_Watch() {
	_, config := inMemory()
	config.WorkerID = "till-1"
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	owners := make(ownerWatcher, 1)
	stop := sub.Watch(owners)
	defer stop()

	subscribeTo(sub, "orders")
	fmt.Println(<-owners)
	// Output: till-1 has shardId-000000000000
}
