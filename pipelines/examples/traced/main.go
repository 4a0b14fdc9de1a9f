// Traced is a consumer whose spans continue the producer's trace. It prints each
// message's trace id, and exports the spans if OTEL_EXPORTER_OTLP_ENDPOINT is set.
//
//	go run ./pipelines/examples/traced
//	go run ./pipelines/examples/traced -stream NAME    # on AWS
package main

import (
	"context"
	"errors"
	"os"

	"github.com/ThreeDotsLabs/watermill"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/pipelines/examples/internal/sandbox"
)

func main() { sandbox.Main(run) }

func run(ctx context.Context, env *sandbox.Env) (err error) {
	provider := trace.NewTracerProvider()
	defer func() { err = errors.Join(err, provider.Shutdown(context.WithoutCancel(ctx))) }()
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" {
		exporter, err := otlptracehttp.New(ctx)
		if err != nil {
			return err
		}
		provider.RegisterSpanProcessor(trace.NewBatchSpanProcessor(exporter))
	}
	otel.SetTracerProvider(provider) // the Publisher and the Subscriber use the global one
	tracer := provider.Tracer("example")

	// The Publisher puts the trace context of each message into its envelope.
	checkoutCtx, checkout := tracer.Start(ctx, "checkout")
	err = env.PublishSamples(checkoutCtx)
	checkout.End()
	if err != nil {
		return err
	}

	subscriber, err := connector.NewSubscriber(connector.SubscriberConfig{
		AWSConfig:     env.AWS,
		ConsumerGroup: "example-traced",
		Telemetry:     connector.Telemetry{ParentSpans: true}, // the default is a link
	}, watermill.NewSlogLogger(env.Logger))
	if err != nil {
		return err
	}
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(ctx, env.Stream)
	if err != nil {
		return err
	}
	for msg := range messages {
		// The message's context holds its process span, which ends with the ack.
		_, span := tracer.Start(msg.Context(), "charge")
		env.Report("trace %s  traceparent %s  %s", span.SpanContext().TraceID(), msg.Metadata.Get("traceparent"), msg.Payload)
		span.End()
		msg.Ack()
	}
	return subscriber.Err()
}
