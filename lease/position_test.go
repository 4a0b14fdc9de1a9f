package lease_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/lease"
)

func TestPositionsAreOrderedAsInKCL(t *testing.T) {
	ascending := []lease.Position{
		{}, lease.AtTimestamp(), lease.TrimHorizon(), lease.Latest(),
		{Sequence: "0"},
		{Sequence: "9"},
		{Sequence: "9", SubSequence: 2},
		{Sequence: "9", SubSequence: 10},
		{Sequence: "10"},
		{Sequence: "49590338271490256608559692538361571095921575989136588898"},
		{Sequence: "49590338271490256608559692538361571095921575989136588899"},
		lease.ShardEnd(),
	}
	for i, p := range ascending {
		assert.Equal(t, i >= 4 && p != lease.ShardEnd(), p.IsRecord(), p)
		for j, q := range ascending {
			assert.Equal(t, cmp.Compare(i, j), p.Compare(q), "%v against %v", p, q)
		}
	}
}

func TestPositionString(t *testing.T) {
	assert.Equal(t, "42", lease.Position{Sequence: "42"}.String())
	assert.Equal(t, "42.7", lease.Position{Sequence: "42", SubSequence: 7}.String())
}
