//go:build linux

// Command memory measures a Subscriber with default settings whose sink is stopped
// while far more than its memory limit waits in Kinesis. Run it on Linux:
//
//	go run ./internal/bench/memory [-fan-out] [-dynamodb] [SHARDS...]
//
// The servers run in this process, which needs about 3 GiB, and each Subscriber in a
// fresh one. The sink stays stopped for three failover times, and then takes the whole
// backlog. The command exits non-zero if the stated bound is passed, a lease is lost
// or a shard starves. A Subscriber that is starved of CPU loses leases too, so the table
// shows how much it got.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/millrace/millrace/internal/local"
	"github.com/millrace/millrace/kinesistest"
)

const (
	stream = "backlog"
	mib    = 1 << 20
	budget = 256 * mib

	smallBacklog = 2 * budget
	smallRecord  = 8 << 10
	// Each large record is in a shard of its own: first in half of them, second in the others.
	largeRecords = 20
	largeRecord  = 10 * mib
)

// The stated overhead.
const (
	// replyAllowance is for the two replies by which the budget may be overdrawn: 10 MiB
	// of records each, and their base64.
	replyAllowance = 2 * 27 * mib
	// reuseAllowance is for the payload memory that the decoder keeps for reuse.
	reuseAllowance = 8 * mib
	// shardAllowance is for goroutines, connections and lease rows.
	shardAllowance = 192 << 10
)

func main() {
	var j job
	flag.BoolVar(&j.FanOut, "fan-out", false, "read by enhanced fan-out instead of polling")
	flag.BoolVar(&j.DynamoDB, "dynamodb", false, "keep the leases in the embedded DynamoDB, which is too slow for many, instead of in the worker's memory")
	worker := flag.String("worker", "", "only be the Subscriber that this `JSON` describes; the command does this to itself")
	flag.Parse()
	var err error
	if *worker != "" {
		err = work(*worker)
	} else {
		err = run(j, flag.Args())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "memory:", err)
		os.Exit(1)
	}
}

func run(j job, sizes []string) (failures error) {
	if len(sizes) == 0 {
		sizes = []string{"100", "1000"}
	}
	debug.SetGCPercent(50)
	fmt.Printf("A limit of %d MiB; a backlog of %d MiB in %d KiB records, and %d records of %d MiB. Sizes are peaks in MiB.\n\n",
		budget/mib, smallBacklog/mib, smallRecord>>10, largeRecords, largeRecord/mib)
	fmt.Println("| Shards | Sink | Live heap | Stacks | Bound on both | RSS | Shards with a delivery | Leases lost | Seconds | CPU seconds |\n|---|---|---|---|---|---|---|---|---|---|")
	for _, size := range sizes {
		shards, err := strconv.Atoi(size)
		if err != nil || shards < largeRecords || shards > 2000 {
			return fmt.Errorf("%q is not a number of shards from %d to 2000", size, largeRecords)
		}
		j.Shards = shards
		r, err := measure(j)
		if err != nil {
			return err
		}
		for _, p := range []phase{r.Stopped, r.Resumed} {
			fmt.Printf("| %d | %s | %d | %d | %d | %d | %d | %d | %.0f | %.1f |\n",
				shards, p.Sink, p.Heap/mib, p.Stacks/mib, bound(shards)/mib, p.Resident/mib, p.Served, p.Lost, p.Took.Seconds(), p.CPU.Seconds())
		}
		failures = errors.Join(failures, r.check(shards, j.FanOut))
	}
	return failures
}

func bound(shards int) uint64 {
	return budget + replyAllowance + reuseAllowance + uint64(shards)*shardAllowance
}

func (r result) check(shards int, fanOut bool) error {
	var failures []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			failures = append(failures, fmt.Errorf("%d shards: %s", shards, fmt.Sprintf(format, args...)))
		}
	}
	require(r.Stopped.Heap > budget/4, "the heap stayed far below the limit, so the run shows nothing")
	// While records flow, a collection counts as live whatever is allocated during it.
	require(r.Stopped.Heap+r.Stopped.Stacks <= bound(shards), "the live heap and stacks passed the bound")
	require(max(r.Stopped.Resident, r.Resumed.Resident) <= 2*bound(shards)+64*mib, "RSS passed twice the bound plus 64 MiB")
	// Not all large records can be in memory at once, so their shards may wait for the sink.
	// So may any shard under fan-out, where the server decides how large an event is.
	require(fanOut || r.Stopped.Served >= shards-largeRecords, "only %d had a delivery while the sink was stopped", r.Stopped.Served)
	require(r.Resumed.Lost == 0, "%d leases were lost", r.Resumed.Lost)
	require(r.Missing == 0, "%d records had not come %s after the sink resumed", r.Missing, patience)
	return errors.Join(failures...)
}

func measure(j job) (r result, err error) {
	servers, err := local.Start(local.Options{RateLimits: true})
	if err != nil {
		return r, err
	}
	defer servers.Close()
	j.Endpoints = servers.Endpoints
	if j.Records, err = fill(servers.Kinesis, j.Shards); err != nil {
		return r, err
	}
	description, err := json.Marshal(j)
	if err != nil {
		return r, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/exe", "-worker", string(description))
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := cmd.Output()
	if err != nil {
		return r, fmt.Errorf("the worker with %d shards: %w", j.Shards, err)
	}
	return r, json.Unmarshal(output, &r)
}

func fill(kinesis *kinesistest.Server, shards int) (records int, err error) {
	if err := kinesis.CreateStream(stream, shards); err != nil {
		return 0, err
	}
	open, err := kinesis.OpenShards(stream)
	if err != nil {
		return 0, err
	}
	const key = "k"
	data := make([]byte, largeRecord-len(key))
	for i, shard := range open {
		large, spacing := -1, shards/largeRecords
		if i%spacing == 0 && i/spacing < largeRecords {
			large = i / spacing % 2
		}
		for n := range smallBacklog / smallRecord / shards {
			payload := data[:smallRecord]
			if n == large {
				payload = data
			}
			if _, err := kinesis.PutToShard(stream, shard.ID, key, payload); err != nil {
				return 0, err
			}
			records++
		}
	}
	return records, nil
}
