package cluster

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Publisher is told of each new image. Calls come from one goroutine and hold up
// the publishers after it, so slow work belongs elsewhere.
type Publisher interface {
	// Publish is first called with the whole image as a delta from the empty one.
	// An error or a panic goes to the fault handler, and that delta is not repeated.
	Publish(image *Image, delta Delta) error
	// Close is the last call, on removal or when the loader closes.
	Close()
}

// PublisherFunc is a Publisher with nothing to close.
type PublisherFunc func(image *Image, delta Delta) error

// Publish calls f.
func (f PublisherFunc) Publish(image *Image, delta Delta) error { return f(image, delta) }

// Close does nothing.
func (PublisherFunc) Close() {}

// Loader turns snapshots into images and calls its publishers, in the order of
// their installation, on one goroutine. All methods but Close only queue their
// work, so a publisher may install and remove others, and itself.
type Loader struct {
	failover time.Duration
	onFault  func(publisher string, err error)

	mu     sync.Mutex
	queue  []event
	closed bool
	wake   chan struct{}
	done   chan struct{}

	// Owned by the loader's goroutine.
	image      *Image
	publishers []installed
}

type event struct {
	snapshot *Snapshot
	do       func()
}

type installed struct {
	name string
	Publisher
}

// NewLoader starts a loader. The failover time is as for [Image.Next].
// A publisher's error or panic goes to onFault, which is required.
func NewLoader(failover time.Duration, onFault func(publisher string, err error)) *Loader {
	l := &Loader{
		failover: failover,
		onFault:  onFault,
		wake:     make(chan struct{}, 1),
		done:     make(chan struct{}),
		image:    &Image{},
	}
	go l.run()
	return l
}

// Load queues a snapshot. While publishers lag, a snapshot replaces one that still
// waits, unless the client version differs: they see the last image of each version.
func (l *Loader) Load(s Snapshot) { l.enqueue(event{snapshot: &s}) }

// Install adds a publisher under a name that no other has.
func (l *Loader) Install(name string, p Publisher) {
	if !l.enqueue(event{do: func() { l.install(installed{name, p}) }}) {
		l.close(installed{name, p})
	}
}

// Remove takes a publisher out and closes it.
func (l *Loader) Remove(name string) {
	l.enqueue(event{do: func() {
		i := l.find(name)
		if i < 0 {
			l.onFault(name, errors.New("no such publisher"))
			return
		}
		l.close(l.publishers[i])
		l.publishers = slices.Delete(l.publishers, i, i+1)
	}})
}

// Close finishes the queued work and closes the publishers, the newest first.
// A publisher must not call it.
func (l *Loader) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.signal()
	<-l.done
}

func (l *Loader) enqueue(e event) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	if last := len(l.queue) - 1; last >= 0 && e.supersedes(l.queue[last]) {
		l.queue = l.queue[:last]
	}
	l.queue = append(l.queue, e)
	l.signal()
	return true
}

func (e event) supersedes(earlier event) bool {
	return e.snapshot != nil && earlier.snapshot != nil && e.snapshot.Version == earlier.snapshot.Version &&
		(e.snapshot.Tables != nil || earlier.snapshot.Tables == nil)
}

func (l *Loader) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Loader) run() {
	defer close(l.done)
	for closed := false; !closed; {
		<-l.wake
		l.mu.Lock()
		events := l.queue
		l.queue, closed = nil, l.closed
		l.mu.Unlock()

		for _, e := range events {
			if e.snapshot != nil {
				l.load(*e.snapshot)
			} else {
				e.do()
			}
		}
	}
	for _, p := range slices.Backward(l.publishers) {
		l.close(p)
	}
}

func (l *Loader) load(s Snapshot) {
	before := l.image
	l.image = before.Next(s, l.failover)
	delta := l.image.since(before)
	for _, p := range l.publishers {
		l.publish(p, delta)
	}
}

func (l *Loader) install(p installed) {
	if l.find(p.name) >= 0 {
		l.onFault(p.name, errors.New("a publisher of that name is already installed"))
		l.close(p)
		return
	}
	l.publishers = append(l.publishers, p)
	if l.image.Provenance.Number > 0 {
		l.publish(p, l.image.since(&Image{}))
	}
}

func (l *Loader) find(name string) int {
	return slices.IndexFunc(l.publishers, func(p installed) bool { return p.name == name })
}

func (l *Loader) publish(p installed, delta Delta) {
	defer l.contain(p)
	if err := p.Publish(l.image, delta); err != nil {
		l.onFault(p.name, err)
	}
}

func (l *Loader) close(p installed) {
	defer l.contain(p)
	p.Close()
}

func (l *Loader) contain(p installed) {
	if cause := recover(); cause != nil {
		l.onFault(p.name, fmt.Errorf("panic: %v", cause))
	}
}
