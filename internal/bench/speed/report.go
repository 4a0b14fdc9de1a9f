//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"time"
)

const mebibyte = 1 << 20

type entry struct{ workload, contender string }

type results map[entry]result

func (all results) printCase(out io.Writer, w workload, contenders []string) {
	row := func(format string, values ...any) { fmt.Fprintf(out, format+"\n", values...) }
	for i, name := range contenders {
		r := all[entry{w.Name, name}]
		switch {
		case w.PutRate > 0:
			if i == 0 {
				row("\n%-20s %10s %10s %10s", w.Name, "records/s", "p50 ms", "p99 ms")
			}
			row("  %-18s %10.0f %10.1f %10.1f", name, r.perSecond, millis(r.p50), millis(r.p99))
		case w.idle():
			row("\n%-20s %10s %10s %10s", w.Name, "CPU µs/s", "live MiB", "peak MiB")
			row("  %-18s %10.0f %10.1f %10.0f", name, r.micros, r.live/mebibyte, r.peak/mebibyte)
		default:
			if i == 0 {
				row("\n%-20s %10s %10s %10s %10s %10s %10s", w.Name, "CPU µs/rec", "× first", "records/s", "allocs/rec", "bytes/rec", "peak MiB")
			}
			allocations := fmt.Sprintf("%10.2f %10.0f", r.allocations, r.allocated)
			if name == javaKCL {
				allocations = fmt.Sprintf("%10s %10s", "-", "-")
			}
			row("  %-18s %10.2f %10.2f %10.0f %s %10.0f", name, r.micros, r.micros/all[entry{w.Name, contenders[0]}].micros, r.perSecond, allocations, r.peak/mebibyte)
		}
	}
}

func millis(d time.Duration) float64 { return d.Seconds() * 1e3 }

// printTargets leaves out the targets whose contenders did not run.
func (all results) printTargets(out io.Writer) {
	figure := func(of func(result) float64) func(workload, contender string) float64 {
		return func(workload, contender string) float64 {
			if r, ran := all[entry{workload, contender}]; ran {
				return of(r)
			}
			return math.NaN()
		}
	}
	var (
		cpu         = figure(func(r result) float64 { return r.micros })
		rate        = figure(func(r result) float64 { return r.perSecond })
		allocations = figure(func(r result) float64 { return r.allocations })
		peak        = figure(func(r result) float64 { return r.peak })
		live        = figure(func(r result) float64 { return r.live })
		p50         = figure(func(r result) float64 { return millis(r.p50) })
		p99         = figure(func(r result) float64 { return millis(r.p99) })
	)
	const atLeast, atMost = "≥", "≤"
	fmt.Fprintf(out, "\n%-64s %8s %8s\n", "target", "reached", "wanted")
	for _, t := range []struct {
		name    string
		reached float64
		sense   string
		bound   float64
	}{
		{"decoder: times the SDK's speed", cpu("decode", sdkDecoder) / cpu("decode", ownDecoder), atLeast, 5},
		{"decoder: allocations a record", allocations("decode", ownDecoder), atMost, 0.1},
		{"batches: CPU, of the SDK loop's", cpu("1KiB", batches) / cpu("1KiB", sdkLoop), atMost, 0.3},
		{"router: CPU, of the SDK loop's", cpu("1KiB", router) / cpu("1KiB", sdkLoop), atMost, 0.7},
		{"bridge: records/s, of PublishAsync's with payloads alone", rate("jetstream", bridge) / rate("jetstream", sdkAsync), atLeast, 1},
		{"bridge: records/s, of PublishAsync's with the same headers", rate("jetstream", bridge) / rate("jetstream", sdkHeaders), atLeast, 1},
		{"batches: CPU, of Java KCL's", cpu("1KiB", batches) / cpu("1KiB", javaKCL), atMost, 0.2},
		{"batches: peak memory, of Java KCL's", peak("1KiB", batches) / peak("1KiB", javaKCL), atMost, 0.1},
		{"1,000 shards: CPU a record, of that at 100", cpu("1000-shards", batches) / cpu("100-shards", batches), atMost, 1.2},
		{"an idle shard: live KiB", (live("1000-idle", batches) - live("100-idle", batches)) / 900 / 1024, atMost, 64},
		{"an idle shard: resident KiB, garbage included", (peak("1000-idle", batches) - peak("100-idle", batches)) / 900 / 1024, atMost, 64},
		{"polling: p50 ms", p50("latency", polling), atMost, 130},
		{"polling: p99 ms", p99("latency", polling), atMost, 260},
		{"fan-out: p99 ms", p99("latency", fanOut), atMost, 10},
	} {
		verdict := "MISSED"
		if t.sense == atLeast && t.reached >= t.bound || t.sense == atMost && t.reached <= t.bound {
			verdict = "met"
		}
		if !math.IsNaN(t.reached) {
			fmt.Fprintf(out, "  %-62s %8.2f %8s  %s\n", t.name, t.reached, fmt.Sprint(t.sense, " ", t.bound), verdict)
		}
	}
}
