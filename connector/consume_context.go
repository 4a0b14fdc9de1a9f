package connector

import (
	"context"
	"sync"
)

// messageContext is context.WithCancel of its parent, made only once somebody asks
// whether it has ended. Many handlers never do, and joining and leaving the parent
// is a large part of what a message costs.
type messageContext struct {
	context.Context

	mu      sync.Mutex
	settled bool
	child   context.Context
	cancel  context.CancelFunc
}

func (c *messageContext) Done() <-chan struct{} { return c.cancellable().Done() }

func (c *messageContext) Err() error { return c.cancellable().Err() }

// Value goes through the child, which is how a derived context finds it.
func (c *messageContext) Value(key any) any {
	c.mu.Lock()
	from := c.child
	c.mu.Unlock()
	if from == nil {
		from = c.Context
	}
	return from.Value(key)
}

func (c *messageContext) cancellable() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.child == nil {
		if c.child, c.cancel = context.WithCancel(c.Context); c.settled {
			c.cancel()
		}
	}
	return c.child
}

// settle cancels the context.
func (c *messageContext) settle() {
	c.mu.Lock()
	c.settled = true
	cancel := c.cancel
	c.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}
