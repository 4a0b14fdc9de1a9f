//go:build linux

package main

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// slots is the number of workers while none is missing.
	slots = 4
	// survivor is the slot of the worker that is never replaced.
	survivor = 0
)

type action string

const (
	start       action = "start"
	restart     action = "restart under the same id"
	kill        action = "SIGKILL"
	terminate   action = "SIGTERM"
	freeze      action = "SIGSTOP"
	thaw        action = "SIGCONT"
	killBroker  action = "broker SIGKILL"
	stopBroker  action = "broker SIGTERM"
	startBroker action = "broker start"
	reshard     action = "reshard"
)

type step struct {
	at     time.Duration
	action action
	// target is a worker's slot, or for a reshard the number that picks its kind and shard.
	target int
}

// plan draws a round of overlapping faults, each with its cure. The round begins
// with the survivor alone.
func plan(random *rand.Rand, length time.Duration) []step {
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	var steps []step
	var busy [slots]time.Duration
	var brokerBack time.Duration
	for slot := survivor + 1; slot < slots; slot++ {
		steps = append(steps, step{0, start, slot})
	}
	for now := time.Second; now < length; now += time.Millisecond + upTo(4*time.Second) {
		slot := random.IntN(slots)
		strike := func(fault, cure action, after time.Duration) {
			busy[slot] = now + after
			steps = append(steps, step{now, fault, slot}, step{busy[slot], cure, slot})
		}
		// A worker refuses to start without its sink, so its start waits for the broker.
		replacement := max(upTo(4*time.Second), brokerBack-now)
		switch draw := random.IntN(100); {
		case draw < 20:
			steps = append(steps, step{now, reshard, random.IntN(1000)})
		case draw < 30:
			starting := slices.ContainsFunc(steps, func(s step) bool { return s.at >= now && (s.action == start || s.action == restart) })
			if now > brokerBack && !starting {
				brokerBack = now + upTo(15*time.Second)
				steps = append(steps, step{at: now, action: []action{killBroker, stopBroker}[draw%2]}, step{at: brokerBack, action: startBroker})
			}
		case now <= busy[slot]:
		case draw < 50:
			// From well under the failover time to twice it.
			strike(freeze, thaw, upTo(20*time.Second))
		case slot == survivor:
		case draw < 75:
			strike(kill, []action{start, restart}[draw%2], replacement)
		default:
			strike(terminate, start, replacement)
		}
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return steps
}
