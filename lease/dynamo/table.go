package dynamo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/expression"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/millrace/millrace/lease"
)

// table makes the calls on single rows of one table.
type table struct {
	client  *dynamodb.Client
	kind    lease.Table
	name    string
	keyAttr string
}

type condition = expression.ConditionBuilder

func absent(name string) condition { return expression.Name(name).AttributeNotExists() }

func present(name string) condition { return expression.Name(name).AttributeExists() }

// is demands that an attribute has a value, or for nil that it is absent.
func is(name string, v value) condition {
	if v == nil {
		return absent(name)
	}
	return expression.Name(name).Equal(expression.Value(v))
}

// setting is the update that gives attributes their values and removes the nil ones.
func setting(attrs item) (u expression.UpdateBuilder) {
	for _, name := range slices.Sorted(maps.Keys(attrs)) {
		if v := attrs[name]; v == nil {
			u = u.Remove(expression.Name(name))
		} else {
			u = u.Set(expression.Name(name), expression.Value(v))
		}
	}
	return u
}

func (t table) key(key string) item { return item{t.keyAttr: text(key)} }

func (t table) get(ctx context.Context, key string) (item, error) {
	out, err := t.client.GetItem(ctx, &dynamodb.GetItemInput{TableName: &t.name, Key: t.key(key), ConsistentRead: new(true)})
	if err != nil {
		return nil, t.explain(ctx, "GetItem", err)
	}
	if len(out.Item) == 0 {
		return nil, t.rowError(key, lease.ErrNotFound)
	}
	return out.Item, nil
}

func (t table) put(ctx context.Context, key string, attrs item, when condition) error {
	e, err := expression.NewBuilder().WithCondition(when).Build()
	if err != nil {
		return err
	}
	row := t.key(key)
	maps.Copy(row, attrs)
	maps.DeleteFunc(row, func(_ string, v value) bool { return v == nil })
	_, err = t.client.PutItem(ctx, &dynamodb.PutItemInput{
		TableName: &t.name, Item: row,
		ConditionExpression: e.Condition(), ExpressionAttributeNames: e.Names(), ExpressionAttributeValues: e.Values(),
		ReturnValuesOnConditionCheckFailure: types.ReturnValuesOnConditionCheckFailureAllOld,
	})
	return t.explain(ctx, "PutItem", err)
}

// update returns the new row.
func (t table) update(ctx context.Context, key string, change expression.UpdateBuilder, when condition) (item, error) {
	e, err := expression.NewBuilder().WithUpdate(change).WithCondition(when).Build()
	if err != nil {
		return nil, err
	}
	out, err := t.client.UpdateItem(ctx, &dynamodb.UpdateItemInput{
		TableName: &t.name, Key: t.key(key), UpdateExpression: e.Update(), ReturnValues: types.ReturnValueAllNew,
		ConditionExpression: e.Condition(), ExpressionAttributeNames: e.Names(), ExpressionAttributeValues: e.Values(),
		ReturnValuesOnConditionCheckFailure: types.ReturnValuesOnConditionCheckFailureAllOld,
	})
	if err != nil {
		return nil, t.explain(ctx, "UpdateItem", err)
	}
	return out.Attributes, nil
}

func (t table) delete(ctx context.Context, key string, when condition) error {
	e, err := expression.NewBuilder().WithCondition(when).Build()
	if err != nil {
		return err
	}
	_, err = t.client.DeleteItem(ctx, &dynamodb.DeleteItemInput{
		TableName: &t.name, Key: t.key(key),
		ConditionExpression: e.Condition(), ExpressionAttributeNames: e.Names(), ExpressionAttributeValues: e.Values(),
	})
	return t.explain(ctx, "DeleteItem", err)
}

// conflicting returns the row that made a write fail with ErrConflict. If the
// refusal carries none, either there is none or the server never sends one.
func (t table) conflicting(ctx context.Context, key string, conflict error) (item, error) {
	if refusal, ok := errors.AsType[*types.ConditionalCheckFailedException](conflict); ok && len(refusal.Item) > 0 {
		return refusal.Item, nil
	}
	return t.get(ctx, key)
}

// unlessOwn turns a conflict into success if the row already has the attributes
// that identify this write. The SDK resends a write whose reply was lost, and
// the second attempt then fails its condition against the first.
func (t table) unlessOwn(ctx context.Context, key string, err error, own func(item) bool) error {
	if !errors.Is(err, lease.ErrConflict) {
		return err
	}
	row, readErr := t.conflicting(ctx, key, err)
	switch {
	case errors.Is(readErr, lease.ErrNotFound):
		return err
	case readErr != nil:
		return readErr
	case own(row):
		return nil
	}
	return err
}

func (t table) rowError(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("row %q of DynamoDB table %q: %w", key, t.name, err)
}
