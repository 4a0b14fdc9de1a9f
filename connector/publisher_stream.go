package connector

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/lineage"
	"github.com/millrace/millrace/internal/producer"
)

const (
	// describeEvery is how soon a change of size limit or distribution is noticed.
	describeEvery = time.Minute
	// refreshTimeout is short because a Publish waits, and the old description will do.
	refreshTimeout = time.Second
)

// target is a stream that is published to.
type target struct {
	stream    lineage.Stream
	described time.Time
	writer    *producer.Writer
}

// target returns what is known of a topic. Once that is old, one caller renews it
// while the others go on.
func (p *Publisher) target(topic string) (target, error) {
	p.mu.Lock()
	known, found := p.targets[topic]
	stale := found && time.Since(known.described) >= describeEvery
	if stale {
		known.described = time.Now()
		p.targets[topic] = known
	}
	p.mu.Unlock()

	if !found {
		first, err, _ := p.firstLookups.Do(topic, func() (any, error) { return p.describe(topic, p.config.Timeout) })
		return first.(target), err
	}
	if !stale {
		return known, nil
	}
	fresh, err := p.describe(topic, refreshTimeout)
	if err != nil {
		p.logger.Error("Cannot check the stream's settings, so the last known ones apply", err, watermill.LogFields{"topic": topic})
		return known, nil
	}
	return fresh, nil
}

func (p *Publisher) describe(topic string, timeout time.Duration) (target, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	stream, err := lineage.Describe(ctx, p.kinesis, lineage.Topic(topic))
	if err != nil {
		return target{}, err
	}
	p.mu.Lock()
	before := p.targets[topic]
	after := target{stream: stream, described: time.Now(), writer: before.writer}
	if after.writer == nil {
		after.writer = producer.NewWriter(p.kinesis, stream.Topic, p.config.Timeout)
	}
	p.targets[topic] = after
	p.mu.Unlock()

	if stream.Scatters && !before.stream.Scatters && p.config.Marshaler == nil {
		p.logger.Error("Publishing payloads without UUID and metadata", errScatters, watermill.LogFields{"topic": topic})
	}
	return after, nil
}
