package leader

import (
	"slices"
	"unicode/utf16"
)

// Shuffle names the leader of a group in 2.x mode, given the owners of its
// leases. Every worker, Java or not, must get the same answer, so this follows
// Java's string order and its seeded shuffle exactly. With no owners it returns "".
func Shuffle(owners []string) string {
	if len(owners) == 0 {
		return ""
	}
	owners = slices.Clone(owners)
	slices.SortFunc(owners, func(a, b string) int {
		return slices.Compare(utf16.Encode([]rune(a)), utf16.Encode([]rune(b)))
	})
	owners = slices.Compact(owners)

	const kclSeed = 1947
	random := javaRandom(kclSeed ^ javaMultiplier)
	for i := len(owners); i > 1; i-- {
		j := random.below(uint64(i))
		owners[i-1], owners[j] = owners[j], owners[i-1]
	}
	return owners[0]
}

// javaRandom is the state of Java's linear congruential generator.
type javaRandom uint64

const javaMultiplier = 0x5DEECE66D

func (r *javaRandom) draw() uint64 {
	*r = (*r*javaMultiplier + 11) % (1 << 48)
	return uint64(*r >> 17)
}

func (r *javaRandom) below(n uint64) uint64 {
	if n&(n-1) == 0 {
		return n * r.draw() >> 31
	}
	for {
		u := r.draw()
		if j := u % n; u-j+n-1 < 1<<31 {
			return j
		}
	}
}
