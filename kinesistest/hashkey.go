package kinesistest

import (
	"bytes"
	"crypto/md5"
	"math/big"
)

// hashKey is a point in a stream's 128-bit key space, big-endian.
type hashKey [md5.Size]byte

func hashOf(partitionKey string) hashKey { return md5.Sum([]byte(partitionKey)) }

func parseHashKey(name, decimal string) (hashKey, error) {
	n, ok := new(big.Int).SetString(decimal, 10)
	if !ok || n.Sign() < 0 || n.BitLen() > 128 {
		return hashKey{}, errorf(invalidArgument, "%s %q is not a number from 0 to 2^128-1.", name, decimal)
	}
	return toHashKey(n), nil
}

func toHashKey(n *big.Int) (k hashKey) {
	n.FillBytes(k[:])
	return k
}

// uniformRange is the i-th of n equal parts of the key space.
func uniformRange(i, n int) (first, last hashKey) {
	boundary := func(i int) *big.Int {
		b := new(big.Int).Lsh(big.NewInt(int64(i)), 128)
		return b.Div(b, big.NewInt(int64(n)))
	}
	end := boundary(i + 1)
	return toHashKey(boundary(i)), toHashKey(end.Sub(end, big.NewInt(1)))
}

func (k hashKey) int() *big.Int { return new(big.Int).SetBytes(k[:]) }

func (k hashKey) String() string { return k.int().String() }

func (k hashKey) compare(other hashKey) int { return bytes.Compare(k[:], other[:]) }

func (k hashKey) previous() hashKey { return toHashKey(new(big.Int).Sub(k.int(), big.NewInt(1))) }

// midpoint is the first key of the upper half of a range.
func midpoint(first, last hashKey) hashKey {
	sum := new(big.Int).Add(first.int(), last.int())
	return toHashKey(sum.Rsh(sum.Add(sum, big.NewInt(1)), 1))
}
