package localdynamo

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	minidyn "github.com/truora/minidyn/server"
)

type found struct {
	Item item `json:",omitempty"`
}

func (s *Server) getItem(ctx context.Context, in *minidyn.GetItemInput) (found, error) {
	out, err := s.items.GetItem(ctx, in)
	if err != nil {
		return found{}, err
	}
	return found{out.Item}, nil
}

type foundBatch struct{ Responses map[string][]item }

func (s *Server) batchGetItem(ctx context.Context, in *minidyn.BatchGetItemInput) (*foundBatch, error) {
	out, err := s.items.BatchGetItem(ctx, in)
	if err != nil {
		return nil, err
	}
	batch := &foundBatch{map[string][]item{}}
	for name, items := range out.Responses {
		batch.Responses[name] = itemsOf(items)
	}
	return batch, nil
}

type page struct {
	Items            []item
	Count            int
	LastEvaluatedKey item `json:",omitempty"`
}

func newPage(items []map[string]*minidyn.AttributeValue, last item) *page {
	return &page{itemsOf(items), len(items), last}
}

func (s *Server) query(ctx context.Context, in *minidyn.QueryInput) (*page, error) {
	t, err := s.table(in.TableName)
	if err != nil {
		return nil, err
	}
	if in.KeyConditions != nil || in.QueryFilter != nil {
		return nil, errLegacy
	}
	source := s.items
	if in.IndexName != nil {
		ix := t.indexes[*in.IndexName]
		if ix == nil {
			return nil, invalid("The table does not have the specified index: %s", *in.IndexName)
		}
		if source, err = ix.queried(ctx, in); err != nil {
			return nil, err
		}
	}
	return resume(ctx, source, t, in.ExclusiveStartKey, func() (*page, error) {
		out, err := source.Query(ctx, in)
		if err != nil {
			return nil, err
		}
		return newPage(out.Items, out.LastEvaluatedKey), nil
	})
}

func (s *Server) scan(ctx context.Context, in *minidyn.ScanInput) (*page, error) {
	t, err := s.table(in.TableName)
	switch {
	case err != nil:
		return nil, err
	case in.ScanFilter != nil:
		return nil, errLegacy
	case in.IndexName != nil:
		return nil, invalid("The local DynamoDB cannot scan an index: query it")
	case aws.ToInt32(in.Segment) > 0:
		return newPage(nil, nil), nil // minidyn ignores segments, so the first has everything
	}
	return resume(ctx, s.items, t, in.ExclusiveStartKey, func() (*page, error) {
		out, err := s.items.Scan(ctx, in)
		if err != nil {
			return nil, err
		}
		return newPage(out.Items, out.LastEvaluatedKey), nil
	})
}

// resume reads a page that follows start. minidyn finds nothing after a key whose
// item has gone, so a placeholder stands in for it meanwhile.
func resume(ctx context.Context, source *minidyn.Client, t *table, start item, read func() (*page, error)) (*page, error) {
	if len(start) == 0 {
		return read()
	}
	key := t.keyOf(start)
	stored, err := source.GetItem(ctx, &minidyn.GetItemInput{TableName: t.TableName, Key: key})
	if err != nil {
		return nil, err
	}
	if len(stored.Item) > 0 {
		return read()
	}
	if _, err := source.PutItem(ctx, &minidyn.PutItemInput{TableName: t.TableName, Item: start}); err != nil {
		return nil, err
	}
	defer source.DeleteItem(ctx, &minidyn.DeleteItemInput{TableName: t.TableName, Key: key}) //nolint:errcheck // The key was just accepted.
	return read()
}
