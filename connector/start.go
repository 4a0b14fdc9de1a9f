package connector

import (
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/lineage"
	"github.com/millrace/millrace/lease"
)

// Start is where a group begins to read a stream. It is stored with the group's
// first leases, so it has no effect on a group that has read the stream before.
// The zero Start is the oldest record.
type Start struct {
	latest bool
	at     time.Time
}

// StartLatest begins with the records that arrive after the group's first Subscribe.
func StartLatest() Start { return Start{latest: true} }

// StartAt begins with the records that arrived at or after a time.
func StartAt(t time.Time) Start { return Start{at: t} }

// ParseStart reads "oldest", "latest" or an RFC 3339 time.
func ParseStart(text string) (Start, error) {
	switch text {
	case "oldest":
		return Start{}, nil
	case "latest":
		return StartLatest(), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return Start{}, fmt.Errorf("unknown start %q: use oldest, latest or a time such as 2026-01-31T12:00:00Z", text)
	}
	return StartAt(at), nil
}

// String is the text that [ParseStart] reads.
func (s Start) String() string {
	switch {
	case s.latest:
		return "latest"
	case s.at.IsZero():
		return "oldest"
	}
	return s.at.Format(time.RFC3339Nano)
}

func (s Start) lineage() lineage.Start {
	switch {
	case s.latest:
		return lineage.Start{Position: lease.Latest()}
	case s.at.IsZero():
		return lineage.Start{Position: lease.TrimHorizon()}
	}
	return lineage.Start{Position: lease.AtTimestamp(), At: s.at}
}
