// Yaml is the bridge example as a pipeline file. "millrace run --config" runs that
// file with no Go at all; this program supplies the servers.
//
//	go run -C pipelines/examples/yaml .
//	NATS_URL=nats://HOST:PORT go run -C pipelines/examples/yaml . -stream NAME    # on AWS
package main

import (
	"context"
	"errors"
	"os"

	"github.com/millrace/millrace/pipelines"
	"github.com/millrace/millrace/pipelines/examples/internal/broker"
	"github.com/millrace/millrace/pipelines/examples/internal/sandbox"
)

func main() { sandbox.Main(run) }

func run(ctx context.Context, env *sandbox.Env) error {
	if err := env.PublishSamples(ctx); err != nil {
		return err
	}
	return broker.With(env, func(natsURL string) error {
		if err := errors.Join(os.Setenv("STREAM", env.Stream), os.Setenv("NATS_URL", natsURL)); err != nil {
			return err
		}
		file, err := pipelines.Load("pipeline.yaml")
		if err != nil {
			return err
		}
		return file.Run(ctx, pipelines.Options{AWSConfig: &env.AWS, Logger: env.Logger})
	})
}
