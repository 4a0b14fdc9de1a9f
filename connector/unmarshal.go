package connector

import (
	"fmt"
	"maps"
)

// Unmarshaler turns a record, already taken out of any KPL aggregate, into the
// records to deliver: none, one or many. Only their Data, UUID and Metadata count,
// and they inherit none of the three. They are delivered in order, and the record is
// checkpointed once all are acked.
//
// It is called concurrently, and must give the same result for the same record.
type Unmarshaler interface {
	Unmarshal(record Record) ([]Record, error)
}

// UnmarshalerFunc is an Unmarshaler made of a function.
type UnmarshalerFunc func(record Record) ([]Record, error)

// Unmarshal calls f.
func (f UnmarshalerFunc) Unmarshal(record Record) ([]Record, error) { return f(record) }

// MetadataUnmarshalError holds an [Unmarshaler]'s error. The record that caused it
// is delivered as it came, so that it is neither lost nor in the way.
const MetadataUnmarshalError = "kinesis_unmarshal_error"

func (s *Subscriber) unmarshal(whole Record) []Record {
	var made []Record
	err := recovered(func() (err error) {
		made, err = s.config.Unmarshaler.Unmarshal(whole)
		return err
	})
	if err != nil {
		s.worker.Report("unmarshal a record", fmt.Errorf("%s of %s is delivered as it is: %w", whole.Sequence, whole.Partition.ShardID, err))
		metadata := map[string]string{}
		maps.Copy(metadata, whole.Metadata)
		metadata[MetadataUnmarshalError] = err.Error()
		whole.Metadata = metadata
		return []Record{whole}
	}
	parts := make([]Record, len(made))
	for i, r := range made {
		parts[i] = whole
		parts[i].Part, parts[i].Data, parts[i].UUID, parts[i].Metadata = i, r.Data, r.UUID, r.Metadata
	}
	return parts
}
