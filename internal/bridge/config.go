// Package bridge runs Subscribers that forward to sinks. The run command's flags
// and a pipeline file's keys are one list of settings, which is kept here.
package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/internal/awsenv"
	"github.com/millrace/millrace/internal/destination"
)

// Config describes one bridge.
type Config struct {
	// Name tells bridges apart in logs and errors. It is empty for a lone one.
	Name             string
	Streams          []string
	Sink, DeadLetter Target
	// Order is the order that the sink must see.
	Order connector.Order
	// AWS is for both services, except where Kinesis and KinesisRole say otherwise.
	AWS, Kinesis awsenv.Options
	KinesisRole  string
	// Subscriber lacks its AWS settings.
	Subscriber connector.SubscriberConfig
}

// Target is a sink's URL and the settings given beside it.
type Target struct {
	URL     string
	Options destination.Options
}

// Validate reports every setting that is wrong. It connects to nothing.
func (c *Config) Validate() error {
	var problems []error
	if len(c.Streams) == 0 || slices.Contains(c.Streams, "") {
		problems = append(problems, errors.New("no stream: give the name or ARN of one"))
	}
	for i, stream := range c.Streams {
		if slices.Contains(c.Streams[:i], stream) {
			problems = append(problems, fmt.Errorf("stream %q is given twice: keep one", stream))
		}
	}
	if c.KinesisRole != "" && !arn.IsARN(c.KinesisRole) {
		problems = append(problems, errors.New("the Kinesis role is not an ARN: write arn:aws:iam::ACCOUNT:role/NAME"))
	}
	if c.Sink.URL == "" {
		problems = append(problems, errors.New("no sink: give one of "+destination.Forms))
	} else if err := destination.Validate(c.Sink.URL, c.Sink.Options); err != nil {
		problems = append(problems, fmt.Errorf("sink: %w", err))
	}
	if c.DeadLetter.URL != "" {
		if err := destination.Validate(c.DeadLetter.URL, c.DeadLetter.Options); err != nil {
			problems = append(problems, fmt.Errorf("dead letter: %w", err))
		}
	}
	return errors.Join(append(problems, cmp.Or(c.Order, connector.OrderKey).Validate(), c.Subscriber.Validate())...)
}
