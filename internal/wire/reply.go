// Package wire decodes the two Kinesis messages that carry records, GetRecords
// replies and SubscribeToShard events, several times faster than the SDK.
package wire

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/segmentio/asm/base64"

	"github.com/millrace/millrace/internal/record"
)

// RecordSize is the memory that a record takes, apart from what it points to.
const RecordSize = int64(unsafe.Sizeof(record.Record{}))

// blockSize is how much data neighbouring records share in one allocation, and
// so how much a user pins by keeping one small payload.
const blockSize = 64 << 10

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

// found is a record located in the input and not yet copied out of it.
type found struct {
	sequence, key, base64 []byte
	arrived               time.Time
}

var foundPool = sync.Pool{New: func() any { return new([]found) }}

// decode makes two passes: one to find the records, and one to copy them into
// buffers of the right size.
func decode(in []byte, nextField string) (Reply, error) {
	records := foundPool.Get().(*[]found)
	forget := func() { *records = slices.Delete(*records, 0, len(*records)) }
	defer foundPool.Put(records)
	defer forget()

	var reply Reply
	var hasRecords bool
	s := &scanner{in: in}
	s.object(func(name []byte) {
		switch string(name) {
		case "Records":
			hasRecords = true
			forget()
			s.array(func() { *records = append(*records, s.record()) })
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
	if err := reply.fill(*records); err != nil {
		return Reply{}, err
	}
	return reply, nil
}

func (s *scanner) record() (r found) {
	s.object(func(name []byte) {
		switch string(name) {
		case "Data":
			r.base64 = s.text()
		case "SequenceNumber":
			r.sequence = s.text()
		case "PartitionKey":
			r.key = s.text()
		case "ApproximateArrivalTimestamp":
			r.arrived = s.timestamp()
		default:
			s.skip()
		}
	})
	if len(r.sequence) == 0 {
		s.fail("a record with a sequence number")
	}
	return r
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

// timestamp reads epoch seconds to the millisecond. Rounding to microseconds
// first undoes the error of the binary fraction.
func (s *scanner) timestamp() time.Time {
	seconds, err := strconv.ParseFloat(string(s.number()), 64)
	if err != nil {
		s.fail("a timestamp")
	}
	return time.UnixMilli(int64(math.Round(seconds*1e6)) / 1e3).UTC()
}

func (r *Reply) fill(records []found) error {
	r.Records = slices.Grow(r.Records, len(records))
	r.Retained = int64(cap(r.Records)) * RecordSize
	for len(records) > 0 {
		var n, dataSize, textSize int
		for ; n < len(records) && dataSize+textSize < blockSize; n++ {
			dataSize += base64.StdEncoding.DecodedLen(len(records[n].base64))
			textSize += len(records[n].sequence) + len(records[n].key)
		}
		if err := r.fillBlock(records[:n], dataSize, textSize); err != nil {
			return err
		}
		records = records[n:]
	}
	return nil
}

func (r *Reply) fillBlock(records []found, dataSize, textSize int) error {
	data := slices.Grow([]byte{}, dataSize)
	data = data[:cap(data)]
	var text strings.Builder
	text.Grow(textSize)
	r.Retained += int64(cap(data) + text.Cap())

	for i := range records {
		f := &records[i]
		n, err := base64.StdEncoding.Decode(data, f.base64)
		if err != nil {
			return fmt.Errorf("data of record %s: %w", f.sequence, err)
		}
		start := text.Len()
		text.Write(f.sequence)
		text.Write(f.key)
		both := text.String()[start:]
		r.Records = append(r.Records, record.Record{
			Sequence: both[:len(f.sequence)],
			Key:      both[len(f.sequence):],
			Arrived:  f.arrived,
			Data:     data[:n:n], // an append must not reach the next record
		})
		data = data[n:]
	}
	return nil
}
