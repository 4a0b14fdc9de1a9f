package dynamo

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/millrace/millrace/lease"
)

const ownerIndex = "LeaseOwnerToLeaseKeyIndex"

// Describe implements [lease.Store].
func (s *Store) Describe(ctx context.Context, name lease.Table) (lease.TableInfo, error) {
	d, err := s.tables[name].describe(ctx)
	if err != nil {
		return lease.TableInfo{}, err
	}
	ready := d.TableStatus != types.TableStatusCreating && d.TableStatus != types.TableStatusDeleting
	return lease.TableInfo{Ready: ready, Index: indexStatus(d)}, nil
}

func (t table) describe(ctx context.Context) (*types.TableDescription, error) {
	out, err := t.client.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: &t.name})
	if err != nil {
		return nil, t.explain(ctx, "DescribeTable", err)
	}
	d := out.Table
	otherType := slices.ContainsFunc(d.AttributeDefinitions, func(a types.AttributeDefinition) bool {
		return aws.ToString(a.AttributeName) == t.keyAttr && a.AttributeType != types.ScalarAttributeTypeS
	})
	if otherType || len(d.KeySchema) != 1 || aws.ToString(d.KeySchema[0].AttributeName) != t.keyAttr {
		return nil, t.callError("DescribeTable", t.wrongKeys())
	}
	return d, nil
}

func indexStatus(d *types.TableDescription) lease.IndexStatus {
	for _, index := range d.GlobalSecondaryIndexes {
		if aws.ToString(index.IndexName) != ownerIndex {
			continue
		}
		if index.IndexStatus == types.IndexStatusCreating || index.IndexStatus == types.IndexStatusDeleting {
			return lease.IndexChanging
		}
		return lease.IndexActive
	}
	return lease.IndexMissing
}

// CreateTable implements [lease.Store]. The table is billed on demand.
func (s *Store) CreateTable(ctx context.Context, name lease.Table, withIndex bool) error {
	t := s.tables[name]
	in := &dynamodb.CreateTableInput{
		TableName:            &t.name,
		BillingMode:          types.BillingModePayPerRequest,
		AttributeDefinitions: stringAttributes(t.keyAttr),
		KeySchema:            []types.KeySchemaElement{{AttributeName: &t.keyAttr, KeyType: types.KeyTypeHash}},
	}
	if withIndex && name == lease.LeaseTable {
		in.AttributeDefinitions = stringAttributes(attrLeaseKey, attrOwner)
		in.GlobalSecondaryIndexes = []types.GlobalSecondaryIndex{indexDefinition()}
	}
	_, err := t.client.CreateTable(ctx, in)
	if errorCode(err) == "ResourceInUseException" {
		return nil
	}
	return t.explain(ctx, "CreateTable", err)
}

func stringAttributes(names ...string) (definitions []types.AttributeDefinition) {
	for _, name := range names {
		definitions = append(definitions, types.AttributeDefinition{AttributeName: &name, AttributeType: types.ScalarAttributeTypeS})
	}
	return definitions
}

func indexDefinition() types.GlobalSecondaryIndex {
	return types.GlobalSecondaryIndex{
		IndexName: new(ownerIndex),
		KeySchema: []types.KeySchemaElement{
			{AttributeName: new(attrOwner), KeyType: types.KeyTypeHash},
			{AttributeName: new(attrLeaseKey), KeyType: types.KeyTypeRange},
		},
		Projection: &types.Projection{ProjectionType: types.ProjectionTypeKeysOnly},
	}
}

// CreateIndex implements [lease.Store]. On a provisioned table the index gets
// the table's capacity.
func (s *Store) CreateIndex(ctx context.Context) error {
	t := s.leases()
	d, err := t.describe(ctx)
	if err != nil || indexStatus(d) != lease.IndexMissing {
		return err
	}
	index := indexDefinition()
	create := &types.CreateGlobalSecondaryIndexAction{IndexName: index.IndexName, KeySchema: index.KeySchema, Projection: index.Projection}
	onDemand := d.BillingModeSummary != nil && d.BillingModeSummary.BillingMode == types.BillingModePayPerRequest
	if c := d.ProvisionedThroughput; !onDemand && c != nil && aws.ToInt64(c.ReadCapacityUnits) > 0 {
		create.ProvisionedThroughput = &types.ProvisionedThroughput{ReadCapacityUnits: c.ReadCapacityUnits, WriteCapacityUnits: c.WriteCapacityUnits}
	}
	return t.changeIndex(ctx, lease.IndexMissing, &dynamodb.UpdateTableInput{
		TableName:                   &t.name,
		AttributeDefinitions:        stringAttributes(attrLeaseKey, attrOwner),
		GlobalSecondaryIndexUpdates: []types.GlobalSecondaryIndexUpdate{{Create: create}},
	})
}

// DeleteIndex implements [lease.Store].
func (s *Store) DeleteIndex(ctx context.Context) error {
	t := s.leases()
	d, err := t.describe(ctx)
	if err != nil || indexStatus(d) == lease.IndexMissing {
		return err
	}
	if slices.ContainsFunc(d.GlobalSecondaryIndexes, func(index types.GlobalSecondaryIndexDescription) bool {
		return aws.ToString(index.IndexName) == ownerIndex && index.IndexStatus == types.IndexStatusDeleting
	}) {
		return nil
	}
	return t.changeIndex(ctx, indexStatus(d), &dynamodb.UpdateTableInput{
		TableName:                   &t.name,
		GlobalSecondaryIndexUpdates: []types.GlobalSecondaryIndexUpdate{{Delete: &types.DeleteGlobalSecondaryIndexAction{IndexName: new(ownerIndex)}}},
	})
}

// changeIndex succeeds also if another worker made the change first. The loser
// of that race can get any of several errors, so the table is asked instead.
func (t table) changeIndex(ctx context.Context, before lease.IndexStatus, in *dynamodb.UpdateTableInput) error {
	_, err := t.client.UpdateTable(ctx, in)
	if err != nil {
		if d, describeErr := t.describe(ctx); describeErr == nil && indexStatus(d) != before {
			return nil
		}
	}
	return t.explain(ctx, "UpdateTable", err)
}
