package connector

import (
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// The metadata that says where a message came from. It replaces any metadata of
// the same name in the envelope. [SourceOf] reads it. MetadataKey is also where a
// [Publisher] looks for the partition key.
const (
	MetadataStream      = "kinesis_stream"
	MetadataShard       = "kinesis_shard"
	MetadataPartition   = "kinesis_partition"
	MetadataKey         = "kinesis_key"
	MetadataSequence    = "kinesis_sequence"
	MetadataSubSequence = "kinesis_subsequence"
	MetadataArrived     = "kinesis_arrived"
)

// Source says where a message came from.
type Source struct {
	Stream      string
	ShardID     string
	Partition   int
	Key         string
	Sequence    string
	SubSequence int64
	Arrived     time.Time
}

// SourceOf reads a message's Kinesis metadata, which survives being forwarded to
// other brokers. It reports false if the message has none.
func SourceOf(msg *message.Message) (Source, bool) {
	partition, partitionErr := strconv.Atoi(msg.Metadata[MetadataPartition])
	subSequence, subSequenceErr := strconv.ParseInt(msg.Metadata[MetadataSubSequence], 10, 64)
	arrived, arrivedErr := time.Parse(time.RFC3339Nano, msg.Metadata[MetadataArrived])
	if errors.Join(partitionErr, subSequenceErr, arrivedErr) != nil {
		return Source{}, false
	}
	return Source{
		Stream:      msg.Metadata[MetadataStream],
		ShardID:     msg.Metadata[MetadataShard],
		Partition:   partition,
		Key:         msg.Metadata[MetadataKey],
		Sequence:    msg.Metadata[MetadataSequence],
		SubSequence: subSequence,
		Arrived:     arrived,
	}, true
}

// Message returns a new Watermill message with the record's data, its
// [Record.MessageUUID], and its metadata together with its position.
func (r *Record) Message() *message.Message {
	msg := message.NewMessage(r.MessageUUID(), r.Data)
	maps.Copy(msg.Metadata, r.Metadata)
	msg.Metadata[MetadataStream] = r.Partition.Stream
	msg.Metadata[MetadataShard] = r.Partition.ShardID
	msg.Metadata[MetadataPartition] = strconv.Itoa(r.Partition.Number())
	msg.Metadata[MetadataKey] = r.Key
	msg.Metadata[MetadataSequence] = r.Sequence
	msg.Metadata[MetadataSubSequence] = strconv.FormatInt(r.SubSequence, 10)
	msg.Metadata[MetadataArrived] = r.Arrived.UTC().Format(time.RFC3339Nano)
	return msg
}
