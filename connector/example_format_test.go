package connector_test

import (
	"bytes"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/connector"
)

func ExamplePublisher() {
	server, config := inMemory()
	pub := mustGet(connector.NewPublisher(connector.PublisherConfig{AWSConfig: server.AWSConfig()}, nil))
	defer pub.Close()

	msg := message.NewMessage("order-1", []byte("two coffees"))
	msg.Metadata.Set(connector.MetadataKey, "customer-7")
	msg.Metadata.Set("currency", "EUR")
	orPanic(pub.Publish("orders", msg))

	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	got := <-subscribeTo(sub, "orders")
	got.Ack()
	fmt.Println(got.UUID, got.Metadata.Get(connector.MetadataKey), got.Metadata.Get("currency"), string(got.Payload))
	// Output: order-1 customer-7 EUR two coffees
}

func ExampleRawMarshaler() {
	server, _ := inMemory()
	pub := mustGet(connector.NewPublisher(connector.PublisherConfig{
		AWSConfig: server.AWSConfig(),
		Marshaler: connector.RawMarshaler{},
		PartitionKey: func(_ string, msg *message.Message) (string, error) {
			return msg.Metadata.Get("customer"), nil
		},
	}, nil))
	defer pub.Close()

	msg := message.NewMessage("order-1", []byte("two coffees"))
	msg.Metadata.Set("customer", "7")
	orPanic(pub.Publish("orders", msg))

	stored := mustGet(server.Records("orders", "shardId-000000000000"))[0]
	fmt.Printf("%s: %s\n", stored.Key, stored.Data)
	// Output: 7: two coffees
}

func ExampleUnmarshalerFunc() {
	server, config := inMemory()
	mustGet(server.Put("orders", "customer-7", []byte("tea,cake")))

	config.Unmarshaler = connector.UnmarshalerFunc(func(record connector.Record) (items []connector.Record, _ error) {
		for item := range bytes.SplitSeq(record.Data, []byte(",")) {
			items = append(items, connector.Record{Data: item})
		}
		return items, nil
	})
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	messages := subscribeTo(sub, "orders")
	printNext(messages)
	printNext(messages)
	// Output:
	// tea
	// cake
}

func ExampleCloudWatchLogsUnmarshaler() {
	server, config := inMemory()
	mustGet(server.Put("orders", "web-1", gzipped(`{"messageType": "DATA_MESSAGE", "logGroup": "/shop",
		"logEvents": [{"id": "1", "timestamp": 1700000000000, "message": "till opened"}]}`)))

	config.Unmarshaler = connector.CloudWatchLogsUnmarshaler{}
	sub := mustGet(connector.NewSubscriber(config, nil))
	defer sub.Close()
	msg := <-subscribeTo(sub, "orders")
	msg.Ack()
	fmt.Println(msg.Metadata.Get(connector.MetadataLogTime), msg.Metadata.Get(connector.MetadataLogGroup), string(msg.Payload))
	// Output: 2023-11-14T22:13:20Z /shop till opened
}
