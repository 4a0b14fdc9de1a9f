package assignment_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millrace/millrace/assignment"
	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/lease"
)

const failover = 10 * time.Second

// group is a model fleet in which moves complete at once, every lease is renewed,
// and every reading is off by up to a tenth.
type group struct {
	now     time.Time
	leases  []lease.Lease
	workers []lease.Worker
	// rates is each shard's true throughput, and cpu a worker's percent for each KiB a second.
	rates  []float64
	cpu    map[string]float64
	random *rand.Rand
	image  *cluster.Image
}

func newGroup(workers int, rates ...float64) *group {
	g := &group{now: time.Unix(1_000_000, 0), rates: rates, cpu: map[string]float64{}, random: rand.New(rand.NewPCG(1, 2)), image: &cluster.Image{}}
	for i := range rates {
		g.leases = append(g.leases, lease.Lease{Stream: "s", ShardID: fmt.Sprintf("%05d", i)})
	}
	for range workers {
		g.addWorker()
	}
	return g
}

func (g *group) addWorker() {
	g.workers = append(g.workers, lease.Worker{ID: fmt.Sprint("w", len(g.workers)), Millrace: true, Streams: []string{"s"}})
}

func (g *group) give(owners ...string) {
	for i := range g.leases {
		g.leases[i].Owner = owners[i%len(owners)]
	}
}

func (g *group) noisy(value float64) float64 { return value * (0.9 + 0.2*g.random.Float64()) }

func (g *group) scan() *cluster.Image {
	g.now = g.now.Add(time.Second)
	for i := range g.leases {
		g.leases[i].Counter++
		g.leases[i].Throughput = g.noisy(g.rates[i])
	}
	throughput := g.sum(func(i int) float64 { return g.rates[i] })
	for i := range g.workers {
		w := &g.workers[i]
		samples := w.Metrics["C"].Samples
		if g.now.Unix()%5 == 0 {
			samples = append(slices.Clone(samples[max(0, len(samples)-9):]), 2+2*g.random.Float64()+g.noisy(g.cpu[w.ID]*throughput[w.ID]))
		}
		w.Updated, w.Metrics = g.now, map[string]lease.Metric{"C": {Samples: samples, Limit: 100}}
	}
	rows := lease.Rows{Leases: g.leases, Workers: g.workers}
	g.image = g.image.Next(cluster.Snapshot{Started: g.now, Ended: g.now, Tables: map[lease.Table]lease.Rows{lease.LeaseTable: rows}}, failover)
	return g.image
}

// run plans once a second and returns the number of moves.
func (g *group) run(seconds int, plan func(*cluster.Image) []assignment.Move) (moves int) {
	for range seconds {
		for _, move := range plan(g.scan()) {
			g.leases[slices.IndexFunc(g.leases, func(l lease.Lease) bool { return l.Key() == move.Lease.Key() })].Owner = move.To
			moves++
		}
	}
	return moves
}

func (g *group) sum(of func(shard int) float64) map[string]float64 {
	sums := map[string]float64{}
	for i, l := range g.leases {
		sums[l.Owner] += of(i)
	}
	return sums
}

func (g *group) counts() map[string]float64 { return g.sum(func(int) float64 { return 1 }) }

func (g *group) spread() []float64 { return slices.Sorted(maps.Values(g.counts())) }

func repeat(n int, rate float64, more ...float64) []float64 {
	return append(more, slices.Repeat([]float64{rate}, n)...)
}
