package assignment

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/lease"
)

const (
	// patience is how long load must stay uneven before shards move for it.
	patience = 10 * time.Second
	// javaHandoffTimeout is how long Java gives a handoff, beyond the failover time.
	javaHandoffTimeout = 30 * time.Second

	// floorUtilisation is the share of its limit below which a worker's metrics are noise.
	floorUtilisation = 0.2
	// sameCost is how near the median a worker's cost must be to count as equal to it.
	sameCost = 0.15
	// costRange bounds the cost, so that a worker busy with something else keeps some shards.
	costRange = 4
	// A worker's metrics reflect its leases only once those have been still this long.
	millraceSettling = 30 * time.Second
	javaSettling     = 2 * time.Minute
)

// Planner plans by worker load for the leader in 3.x mode. What it remembers
// between images only dampens its plans: a new Planner is as good a minute later.
type Planner struct {
	failover time.Duration
	// strain is each worker's utilisation for a unit of weight, as last measured.
	strain      map[string]float64
	unevenSince time.Time
}

// NewPlanner returns a Planner for a group with the given failover time.
func NewPlanner(failover time.Duration) *Planner {
	return &Planner{failover: failover, strain: map[string]float64{}}
}

// Plan returns the moves to make now. Shards without a reader are placed and
// counts are evened out at once; moves for load wait until the need has lasted.
func (p *Planner) Plan(image *cluster.Image) []Move {
	now := image.Provenance.ScanStarted
	f := newFleet(image, "", javaHandoffTimeout+p.failover)
	p.price(f.members, now)
	f.place(Unowned)
	f.shedOverCap()
	f.balance(Count)
	urgent := f.moves()

	if len(f.moved) == 0 {
		f.balance(Load)
	}
	switch moves := f.moves(); {
	case len(moves) == len(urgent):
		p.unevenSince = time.Time{}
	case p.unevenSince.IsZero():
		p.unevenSince = now
	case now.Sub(p.unevenSince) >= patience:
		p.unevenSince = time.Time{}
		return moves
	}
	return urgent
}

// price sets each member's cost from the utilisation that its weight gives it.
func (p *Planner) price(members []*member, now time.Time) {
	strain := make(map[string]float64, len(members))
	for _, m := range members {
		settling := javaSettling
		if m.Millrace {
			settling = millraceSettling
		}
		if m.count == 0 || now.Sub(m.lastChanged) < settling {
			if known, ok := p.strain[m.ID]; ok {
				strain[m.ID] = known
			}
		} else if used := utilisation(m.Worker.Worker); used >= floorUtilisation {
			strain[m.ID] = used / m.weight
		}
	}
	p.strain = strain

	typical := median(slices.Collect(maps.Values(strain)))
	for _, m := range members {
		if own, ok := strain[m.ID]; ok && math.Abs(own/typical-1) > sameCost {
			m.cost = min(max(own/typical, 1.0/costRange), costRange)
		}
	}
}

// utilisation is the share of its limit that a worker uses, by its scarcest
// resource, averaged as KCL does.
func utilisation(w lease.Worker) float64 {
	most := 0.0
	for _, metric := range w.Metrics {
		average := -1.0
		for _, sample := range metric.Samples {
			if sample >= 0 && average >= 0 {
				average = (average + sample) / 2
			} else if sample >= 0 {
				average = sample
			}
		}
		most = max(most, average/float64(metric.Limit))
	}
	return most
}

// Handover chooses a successor for each lease of a worker that is leaving. A
// lease that nobody else can take gets no move.
func Handover(image *cluster.Image, leaving string) []Move {
	f := newFleet(image, leaving, math.MaxInt64)
	f.place(Shutdown)
	return f.moves()
}
