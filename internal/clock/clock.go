// Package clock waits in a way that a context can interrupt.
package clock

import (
	"context"
	"time"
)

// Sleep waits for d or for ctx to end, and returns the cause if it has ended.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
