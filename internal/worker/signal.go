package worker

import (
	"context"
	"sync"
	"time"
)

// nudge wakes a loop early. Nudges that it has not yet seen count as one.
type nudge chan struct{}

func newNudge() nudge { return make(nudge, 1) }

func (n nudge) send() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// wait sleeps until the time is up or a nudge comes, and reports whether ctx is still alive.
func (n nudge) wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-n:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sleep(ctx context.Context, d time.Duration) bool { return nudge(nil).wait(ctx, d) }

// spawn runs work in a goroutine. The returned function cancels it and waits.
func spawn(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() { work(ctx) })
	return func() { cancel(); done.Wait() }
}

// either returns a context with the values of the first that ends with either.
func either(ctx, other context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func(cause error) { stop(); cancel(cause) }
}
