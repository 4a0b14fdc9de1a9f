// Router handles a stream with a Watermill router. A failing message is retried,
// and then moved to a poison queue so that its key is not held up.
//
//	go run ./pipelines/examples/router
//	go run ./pipelines/examples/router -stream NAME    # on AWS; NAME-poison must exist too
package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/pipelines/examples/internal/sandbox"
)

func main() { sandbox.Main(run) }

func run(ctx context.Context, env *sandbox.Env) error {
	logger := watermill.NewSlogLogger(env.Logger)
	subscriber, err := connector.NewSubscriber(connector.SubscriberConfig{
		AWSConfig:     env.AWS,
		ConsumerGroup: "example-router",
		Order:         connector.OrderKey, // customers side by side, each one's orders in turn
	}, logger)
	if err != nil {
		return err
	}
	defer subscriber.Close()
	publisher, err := connector.NewPublisher(connector.PublisherConfig{AWSConfig: env.AWS}, logger)
	if err != nil {
		return err
	}
	defer publisher.Close()

	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	poisonStream := env.Stream + "-poison"
	poison, err := middleware.PoisonQueue(publisher, poisonStream)
	if err != nil {
		return err
	}
	retry := middleware.Retry{MaxRetries: 2, InitialInterval: 50 * time.Millisecond, Multiplier: 2}

	router.AddConsumerHandler("bill", env.Stream, subscriber, func(msg *message.Message) error {
		var order struct{ ID, Cents int }
		if err := json.Unmarshal(msg.Payload, &order); err != nil {
			return err
		}
		source, _ := connector.SourceOf(msg)
		env.Report("billed    order %d of %s, from partition %d", order.ID, source.Key, source.Partition)
		return nil
	}).AddMiddleware(poison, retry.Middleware, middleware.Recoverer) // the first is the outermost

	router.AddConsumerHandler("inspect", poisonStream, subscriber, func(msg *message.Message) error {
		env.Report("poisoned  %s: %s", msg.Payload, msg.Metadata.Get(middleware.ReasonForPoisonedKey))
		return nil
	})

	if err := env.PublishSamples(ctx); err != nil {
		return err
	}
	err = router.Run(ctx)
	// A router also stops when a fault closes its subscriptions, and does not know why.
	return errors.Join(err, subscriber.Err())
}
