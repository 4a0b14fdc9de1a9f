//go:build linux

// Command chaos kills, freezes and replaces real `millrace run` processes, restarts
// their nats-server and reshards their stream, all under steady load, and then audits
// what JetStream stored. Run it on Linux, from inside the module:
//
//	go run ./internal/bench/chaos [-duration 10m] [-seed N] [-fan-out] [-keep]
//
// The seed fixes the faults and their times, but not how the processes interleave.
// One worker is only ever frozen. After each round of faults it is left alone with the
// same number of shards, so that its goroutines and memory can be compared.
//
// It exits non-zero on a violation, and then keeps the logs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/clock"
)

const rounds = 5

type options struct {
	duration     time.Duration
	seed         uint64
	fanOut, keep bool
}

func main() {
	var o options
	flag.DurationVar(&o.duration, "duration", 10*time.Minute, "how long faults go on, not counting the pauses to measure")
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e6), "seed of the faults")
	flag.BoolVar(&o.fanOut, "fan-out", false, "read by enhanced fan-out instead of polling")
	flag.BoolVar(&o.keep, "keep", false, "keep the logs even if all is well")
	broker := flag.String("broker", "", "only be the nats-server, on `HOST:PORT`; the command does this to itself")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch {
	case *broker != "":
		err = serveBroker(ctx, *broker)
	case o.duration < 10*time.Second || o.duration > 6*time.Hour || flag.NArg() > 0:
		err = errors.New("give only flags, and a -duration from 10s to 6h: every record is kept in memory")
	default:
		err = run(ctx, o)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (err error) {
	fmt.Printf("seed %d, %s of faults, %d workers, %d records/s under %d keys\n", o.seed, o.duration, slots, recordsPerSecond, keys)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	w, err := newWorld(o, fail)
	if err != nil {
		return err
	}
	defer func() { err = w.close(err) }()
	if err := w.open(ctx); err != nil {
		return err
	}
	a, err := openAudit(ctx, w.brokerURL)
	if err != nil {
		return err
	}
	defer a.close()

	var footprints []footprint
	both, running := errgroup.WithContext(ctx)
	writing, stopWriting := context.WithCancel(running)
	defer stopWriting()
	both.Go(func() error { return a.write(writing, w.aws.Kinesis) })
	both.Go(func() (err error) {
		defer stopWriting()
		footprints, err = playRounds(running, w, a, rand.New(rand.NewPCG(o.seed, 0)), o.duration/rounds)
		return err
	})
	// The audit follows even a failed run, since it may explain the failure.
	err = both.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err = errors.Join(err, a.awaitStored(ctx), w.drain(ctx, w.workers[survivor]))
	fmt.Printf("\nFaults: %v\n", w.faults)
	return errors.Join(err, a.judge(ctx), growth(footprints))
}

func playRounds(ctx context.Context, w *world, a *audit, random *rand.Rand, length time.Duration) ([]footprint, error) {
	if err := w.startWorker(ctx, survivor, false); err != nil {
		return nil, err
	}
	fmt.Println("\n| Round | Records | Goroutines | Open files | Heap, MiB | RSS, MiB |\n|---|---|---|---|---|---|")
	var footprints []footprint
	for round := 1; round <= rounds; round++ {
		if err := w.play(ctx, plan(random, length)); err != nil {
			return footprints, err
		}
		if err := w.calm(ctx); err != nil {
			return footprints, err
		}
		if err := a.awaitStored(ctx); err != nil {
			return footprints, err
		}
		f, err := measure(ctx, w.workers[survivor].address)
		if err != nil {
			return footprints, err
		}
		fmt.Printf("| %d | %d | %.0f | %.0f | %.1f | %.1f |\n", round, a.ledger.Counts().Written, f.goroutines, f.files, f.heap/(1<<20), f.resident/(1<<20))
		footprints = append(footprints, f)
	}
	return footprints, nil
}

// patience bounds every wait. Recovery takes about a failover time, 10 s.
const patience = time.Minute

// await asks until it gets no objection, and otherwise returns the last.
func await(ctx context.Context, what string, objection func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := objection(ctx)
		if err == nil {
			return nil
		}
		if clock.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		}
	}
}
