package connector

import "fmt"

// Order says which records may be in flight together.
type Order string

const (
	// OrderShard keeps the order of each shard, with one message in flight.
	OrderShard Order = "shard"
	// OrderKey keeps the order of each partition key, with many keys in flight.
	// Records without a key are unordered.
	OrderKey Order = "key"
	// OrderNone keeps many messages in flight, whatever their keys.
	OrderNone Order = "none"
)

// Validate reports an Order that is none of the three.
func (o Order) Validate() error {
	if o != OrderShard && o != OrderKey && o != OrderNone {
		return fmt.Errorf("unknown order %q: use shard, key or none", string(o))
	}
	return nil
}
