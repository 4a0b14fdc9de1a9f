package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/sinks"
)

const (
	minBatchBytes     = 512
	defaultBatchBytes = 1_048_588
	maxBatchBytes     = 64 << 20
	maxTopicName      = 249
)

// topics learns that a topic exists and how large a message it takes, before the
// first record goes to it. A record that is too large can then be stopped before
// its successors are on their way.
type topics struct {
	fallback int

	mu     sync.RWMutex
	limits map[string]int
}

func (t *topics) known(topic string) int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.limits[topic]
}

func (t *topics) batchBytes(topic string) int32 {
	return int32(cmp.Or(t.known(topic), t.fallback))
}

func (t *topics) limit(ctx context.Context, client *kgo.Client, topic string) (int, error) {
	if limit := t.known(topic); limit > 0 {
		return limit, nil
	}
	if len(topic) > maxTopicName {
		return 0, fmt.Errorf("%w: its topic has %d characters and Kafka allows %d: shorten the topic template", sinks.ErrRejected, len(topic), maxTopicName)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := find(ctx, client, topic); err != nil {
		return 0, explain(topic, err)
	}
	limit, err := describe(ctx, client, topic)
	if err != nil {
		return 0, explain(topic, err)
	}
	limit = min(max(cmp.Or(limit, t.fallback), minBatchBytes), maxBatchBytes)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.limits[topic] = limit
	return limit, nil
}

func find(ctx context.Context, client *kgo.Client, topic string) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if len(response.Topics) == 0 {
		return kerr.UnknownTopicOrPartition
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// describe returns the topic's max.message.bytes, or zero if the broker will not tell.
func describe(ctx context.Context, client *kgo.Client, topic string) (int, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"max.message.bytes"}},
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return 0, err
	}
	for _, resource := range response.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); kerr.IsRetriable(err) {
			return 0, err
		}
		for _, config := range resource.Configs {
			if config.Name == "max.message.bytes" && config.Value != nil {
				return strconv.Atoi(*config.Value)
			}
		}
	}
	return 0, nil
}

func explain(topic string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("the Kafka topic %s does not exist: create it (%w)", topic, err)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("the Kafka topic %s is denied: allow this user to write to it (%w)", topic, err)
	}
	return fmt.Errorf("the Kafka topic %s: %w", topic, err)
}
