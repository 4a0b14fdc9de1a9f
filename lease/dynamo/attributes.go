package dynamo

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

type value = types.AttributeValue

// item is a row, or a change to one. A nil value stands for an absent attribute:
// a put leaves it out and an update removes it.
type item = map[string]value

// Every kind of row is told apart by this attribute, where KCL 3.5 wrote it.
const (
	attrEntityType = "entityType"

	entityLease  = "LEASE"
	entityWorker = "WORKER_METRIC_STATS"
	entityLock   = "LEADER"
)

func text(s string) value { return &types.AttributeValueMemberS{Value: s} }

func number(n int64) value { return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)} }

func decimal(x float64) value {
	return &types.AttributeValueMemberN{Value: strconv.FormatFloat(x, 'f', -1, 64)}
}

func binary(s string) value { return &types.AttributeValueMemberB{Value: []byte(s)} }

func list[T any](elements []T, encode func(T) value) value {
	values := make([]value, len(elements))
	for i, e := range elements {
		values[i] = encode(e)
	}
	return &types.AttributeValueMemberL{Value: values}
}

func object(fields item) value { return &types.AttributeValueMemberM{Value: fields} }

// optional makes a zero value absent.
func optional[T comparable](v T, encode func(T) value) value {
	var zero T
	if v == zero {
		return nil
	}
	return encode(v)
}

func optionalSet(members []string) value {
	if len(members) == 0 {
		return nil
	}
	return &types.AttributeValueMemberSS{Value: members}
}

// millis is a time in epoch milliseconds, with zero for the zero time.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func seconds(t time.Time) int64 { return millis(t) / 1000 }

func fromMillis(n int64) time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.UnixMilli(n)
}

// reader decodes the attributes of a row. An absent one reads as zero. It keeps
// the first fault, so that a decoder needs to check only once.
type reader struct {
	item item
	err  error
}

func (r *reader) fail(name, problem string) {
	if r.err == nil {
		r.err = fmt.Errorf("attribute %s %s", name, problem)
	}
}

func (r *reader) require(names ...string) {
	for _, name := range names {
		if r.item[name] == nil {
			r.fail(name, "is missing")
		}
	}
}

// as returns v as the member type M, or nil if it is absent or of another type.
func as[M value](r *reader, name string, v value, typeName string) M {
	member, ok := v.(M)
	if !ok && v != nil {
		r.fail(name, "is not of type "+typeName)
	}
	return member
}

func (r *reader) text(name string) string { return r.textOf(name, r.item[name]) }

func (r *reader) textOf(name string, v value) string {
	if s := as[*types.AttributeValueMemberS](r, name, v, "S"); s != nil {
		return s.Value
	}
	return ""
}

func (r *reader) number(name string) int64 {
	n := as[*types.AttributeValueMemberN](r, name, r.item[name], "N")
	if n == nil {
		return 0
	}
	parsed, err := strconv.ParseInt(n.Value, 10, 64)
	if err != nil {
		r.fail(name, "is not a 64-bit integer")
	}
	return parsed
}

func (r *reader) decimalOf(name string, v value) float64 {
	n := as[*types.AttributeValueMemberN](r, name, v, "N")
	if n == nil {
		return 0
	}
	parsed, err := strconv.ParseFloat(n.Value, 64)
	if err != nil {
		r.fail(name, "is not a number")
	}
	return parsed
}

func (r *reader) binary(name string) string {
	if b := as[*types.AttributeValueMemberB](r, name, r.item[name], "B"); b != nil {
		return string(b.Value)
	}
	return ""
}

func (r *reader) set(name string) []string {
	if s := as[*types.AttributeValueMemberSS](r, name, r.item[name], "SS"); s != nil {
		return slices.Sorted(slices.Values(s.Value))
	}
	return nil
}

func (r *reader) objectOf(name string, v value) item {
	if m := as[*types.AttributeValueMemberM](r, name, v, "M"); m != nil {
		return m.Value
	}
	return nil
}

func listOf[T any](r *reader, name string, v value, decode func(name string, v value) T) (elements []T) {
	if l := as[*types.AttributeValueMemberL](r, name, v, "L"); l != nil {
		for _, e := range l.Value {
			elements = append(elements, decode(name, e))
		}
	}
	return elements
}
