package localdynamo

import (
	"encoding/json"

	minidyn "github.com/truora/minidyn/server"
)

// item encodes what minidyn's own types cannot: empty lists, maps and binaries.
type item map[string]*minidyn.AttributeValue

func (it item) MarshalJSON() ([]byte, error) { return json.Marshal(wireMap(it)) }

type wireValue struct {
	*minidyn.AttributeValue
	B []byte               `json:",omitzero"`
	L []wireValue          `json:",omitzero"`
	M map[string]wireValue `json:",omitzero"`
}

func wire(v *minidyn.AttributeValue) wireValue {
	w := wireValue{AttributeValue: v, B: v.B}
	if v.M != nil {
		w.M = wireMap(v.M)
	}
	if v.L != nil {
		w.L = make([]wireValue, len(v.L))
		for i, element := range v.L {
			w.L[i] = wire(element)
		}
	}
	return w
}

func wireMap(it item) map[string]wireValue {
	m := make(map[string]wireValue, len(it))
	for name, v := range it {
		m[name] = wire(v)
	}
	return m
}

func itemsOf(raw []map[string]*minidyn.AttributeValue) []item {
	items := make([]item, len(raw))
	for i, it := range raw {
		items[i] = it
	}
	return items
}
