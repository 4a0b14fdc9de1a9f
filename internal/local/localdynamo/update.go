package localdynamo

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// update is what must be known of an update expression to mend its result.
type update struct {
	expression string
	names      map[string]string
	values     item
}

var (
	clauseKeyword = regexp.MustCompile(`(?i)(?:^|\s)(SET|REMOVE|ADD|DELETE)\s`)
	topLevelPath  = regexp.MustCompile(`^#?\w+$`)
)

// removed lists the top-level attributes in the REMOVE clause.
func (u *update) removed() (names []string) {
	clauses := clauseKeyword.Split(u.expression, -1)[1:]
	for i, keyword := range clauseKeyword.FindAllStringSubmatch(u.expression, -1) {
		if !strings.EqualFold(keyword[1], "REMOVE") {
			continue
		}
		for path := range strings.SplitSeq(clauses[i], ",") {
			path = strings.TrimSpace(path)
			if name, ok := u.names[path]; ok {
				names = append(names, name)
			} else if topLevelPath.MatchString(path) {
				names = append(names, path)
			}
		}
	}
	return names
}

// mend corrects the item that minidyn made of before. minidyn keeps top-level
// attributes that the expression removes, and rounds every number in the item to
// a float64. Arithmetic and comparisons stay inexact beyond 15 digits.
func (u *update) mend(before, after item) {
	for _, name := range u.removed() {
		delete(after, name)
	}
	given := slices.Collect(maps.Values(u.values))
	for name, rounded := range after {
		if rounded.N == nil {
			continue
		}
		for _, exact := range append(given, before[name]) {
			if exact != nil && exact.N != nil && asFloat(*exact.N) == asFloat(*rounded.N) {
				after[name] = exact
				break
			}
		}
	}
}

func asFloat(number string) float64 {
	f, _ := strconv.ParseFloat(number, 64) // minidyn has already parsed it
	return f
}
