package connector_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/kinesistest"
	"github.com/millrace/millrace/lease/memory"
)

// inMemory returns a server with one shard of "orders", and the settings of a
// group that reads it. A real program gives only AWSConfig and ConsumerGroup.
func inMemory() (*kinesistest.Server, connector.SubscriberConfig) {
	server := kinesistest.New(kinesistest.Options{})
	orPanic(server.CreateStream("orders", 1))
	return server, connector.SubscriberConfig{AWSConfig: server.AWSConfig(), ConsumerGroup: "billing", LeaseStore: memory.New()}
}

// printNext prints and acks the next message.
func printNext(messages <-chan *message.Message) {
	msg := <-messages
	fmt.Println(string(msg.Payload))
	msg.Ack()
}

func subscribeTo(sub *connector.Subscriber, topic string) <-chan *message.Message {
	return mustGet(sub.Subscribe(context.Background(), topic))
}

func mustGet[T any](value T, err error) T {
	orPanic(err)
	return value
}

func orPanic(err error) {
	if err != nil {
		panic(err)
	}
}
