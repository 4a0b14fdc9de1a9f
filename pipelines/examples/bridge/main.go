// Bridge forwards a stream to NATS JetStream from Go, with a subject for each shard.
//
//	go run ./pipelines/examples/bridge
//	NATS_URL=nats://HOST:PORT go run ./pipelines/examples/bridge -stream NAME    # on AWS
package main

import (
	"context"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/pipelines/examples/internal/broker"
	"github.com/millrace/millrace/pipelines/examples/internal/sandbox"
	"github.com/millrace/millrace/sinks"
	"github.com/millrace/millrace/sinks/nats"
)

func main() { sandbox.Main(run) }

func run(ctx context.Context, env *sandbox.Env) error {
	if err := env.PublishSamples(ctx); err != nil {
		return err
	}
	return broker.With(env, func(natsURL string) error {
		sink, err := nats.OpenJetStream(ctx, nats.Config{Servers: []string{natsURL}, Subject: "orders.{partition}", CreateStream: "ORDERS"})
		if err != nil {
			return err
		}
		defer sink.Close()

		logger := watermill.NewSlogLogger(env.Logger)
		subscriber, err := connector.NewSubscriber(connector.SubscriberConfig{AWSConfig: env.AWS, ConsumerGroup: "example-bridge"}, logger)
		if err != nil {
			return err
		}
		defer subscriber.Close()

		// A batch is checkpointed once JetStream has stored all of it.
		return subscriber.ConsumeBatches(ctx, env.Stream, sinks.Forward(sink, sinks.Config{Logger: logger}))
	})
}
