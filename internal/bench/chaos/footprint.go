//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/clock"
)

// footprint is what a worker holds while nothing is going wrong.
type footprint struct {
	goroutines, files float64
	// heap is half of the collector's goal: what it last found alive, with stacks and globals.
	heap, resident float64
}

// measure scrapes a worker for a few seconds, and keeps the least of each figure.
func measure(ctx context.Context, admin string) (footprint, error) {
	f := footprint{math.MaxFloat64, math.MaxFloat64, math.MaxFloat64, math.MaxFloat64}
	figures := map[string]*float64{
		"go_goroutines": &f.goroutines, "process_open_fds": &f.files,
		"go_memstats_next_gc_bytes": &f.heap, "process_resident_memory_bytes": &f.resident,
	}
	for range 20 {
		body, err := get(ctx, admin+"/metrics")
		if err != nil {
			return f, err
		}
		for metric, least := range figures {
			var value float64
			_, rest, _ := strings.Cut(string(body), "\n"+metric+" ")
			if _, err := fmt.Sscan(rest, &value); err != nil {
				return f, fmt.Errorf("read %s from /metrics: %w", metric, err)
			}
			*least = min(*least, value)
		}
		if err := clock.Sleep(ctx, 200*time.Millisecond); err != nil {
			return f, err
		}
	}
	f.heap /= 2
	return f, nil
}

// growth compares the last round with the first. The allowances are for idle
// connections, which come and go with two goroutines each, and for the rows of
// finished shards, which stay in the table.
func growth(rounds []footprint) error {
	if len(rounds) == 0 {
		return nil
	}
	first, last := rounds[0], rounds[len(rounds)-1]
	check := func(what string, before, after, allowance float64) error {
		if after <= before+allowance {
			return nil
		}
		return fmt.Errorf("the survivor's %s grew from %.0f to %.0f", what, before, after)
	}
	return errors.Join(
		check("open files", first.files, last.files, 20),
		check("goroutines", first.goroutines, last.goroutines, 5+2*max(last.files-first.files, 0)),
		check("heap bytes", first.heap, last.heap, first.heap/2),
		check("resident bytes", first.resident, last.resident, first.resident/2),
	)
}

func get(ctx context.Context, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}
