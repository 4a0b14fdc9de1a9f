// Package wire decodes the two Kinesis messages that carry records, GetRecords
// replies and SubscribeToShard events, several times faster than the SDK.
package wire

import (
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/record"
)

// Reply is a GetRecords reply or a SubscribeToShard event. Nothing in it points
// into the bytes it was decoded from.
type Reply struct {
	// Records are as Kinesis stores them: aggregates are still packed.
	Records []record.Record
	// Next is the next shard iterator or the continuation sequence number. It
	// is empty at the end of a shard.
	Next     string
	Behind   time.Duration
	Children []Child
	// Retained is the memory that Records keep alive.
	Retained int64
}

// Child is a shard that succeeds a closed one.
type Child struct {
	ShardID                        string
	Parents                        []string
	StartingHashKey, EndingHashKey string
}

// DecodeGetRecords decodes the body of a GetRecords reply.
func DecodeGetRecords(body []byte) (Reply, error) { return decode(body, "NextShardIterator") }

// DecodeEvent decodes the payload of a SubscribeToShardEvent.
func DecodeEvent(payload []byte) (Reply, error) { return decode(payload, "ContinuationSequenceNumber") }

func decode(in []byte, nextField string) (Reply, error) {
	var reply Reply
	var hasRecords bool
	s := &scanner{in: in}
	s.object(func(name []byte) {
		switch string(name) {
		case "Records":
			hasRecords = true
			reply.Records, reply.Retained = s.records()
		case nextField:
			reply.Next = string(s.text())
		case "MillisBehindLatest":
			reply.Behind = s.millis()
		case "ChildShards":
			reply.Children = nil
			s.array(func() { reply.Children = append(reply.Children, s.child()) })
		default:
			s.skip()
		}
	})
	if s.peek(); s.at < len(in) {
		s.fail("the end of the reply")
	}
	if s.err != nil {
		return Reply{}, s.err
	}
	if !hasRecords {
		// Otherwise a stray "{}" would read as the end of the shard.
		return Reply{}, errors.New("reply has no Records member")
	}
	return reply, nil
}

func (s *scanner) child() (c Child) {
	s.object(func(name []byte) {
		switch string(name) {
		case "ShardId":
			c.ShardID = string(s.text())
		case "ParentShards":
			c.Parents = nil
			s.array(func() { c.Parents = append(c.Parents, string(s.text())) })
		case "HashKeyRange":
			c.StartingHashKey, c.EndingHashKey = s.hashKeyRange()
		default:
			s.skip()
		}
	})
	return c
}

func (s *scanner) hashKeyRange() (starting, ending string) {
	s.object(func(name []byte) {
		switch string(name) {
		case "StartingHashKey":
			starting = string(s.text())
		case "EndingHashKey":
			ending = string(s.text())
		default:
			s.skip()
		}
	})
	return starting, ending
}

func (s *scanner) millis() time.Duration {
	n, err := strconv.ParseInt(string(s.number()), 10, 64)
	if err != nil {
		s.fail("whole milliseconds")
	}
	return time.Duration(min(max(n, 0), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}
