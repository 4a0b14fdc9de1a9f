package worker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/cluster"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/leader"
	"github.com/millrace/millrace/lease"
)

// session is a worker's time in its group, from its first subscription to the end of its last.
type session struct {
	*Worker
	ctx    context.Context
	cancel context.CancelFunc
	loops  sync.WaitGroup

	loader  *cluster.Loader
	view    atomic.Pointer[view]
	decider *leader.Decider

	poll, elect nudge
	reports     chan chan error
	scanWanted  atomic.Bool
	// planFailed is set by a round of assignment in which no write got through.
	planFailed atomic.Bool
	// indexDown is set while assignments must be found by scanning.
	indexDown atomic.Bool
	// pollBeat and electBeat are when those loops last went round.
	pollBeat, electBeat atomic.Pointer[time.Time]
	// leaderSeen is when the group was last known to have a leader.
	leaderSeen atomic.Pointer[time.Time]

	mu sync.Mutex
	// streams is keyed as in lease.Lease.Stream, and tenures by lease key.
	streams map[string]*subscription
	tenures map[string]*tenure
}

// view is the latest image, for the loops that are not publishers themselves.
type view struct {
	image    *cluster.Image
	replaced chan struct{}
}

func startSession(ctx context.Context, w *Worker) (*session, error) {
	version, snapshot, err := group.Join(ctx, w.Store, w.Settings)
	if err != nil {
		return nil, err
	}
	s := &session{
		Worker:  w,
		decider: leader.NewDecider(w.Store, w.WorkerID, w.Failover/2),
		poll:    newNudge(),
		elect:   newNudge(),
		reports: make(chan chan error),
		streams: map[string]*subscription{},
		tenures: map[string]*tenure{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.pollBeat.Store(new(time.Now()))
	s.electBeat.Store(new(time.Now()))
	s.leaderSeen.Store(new(time.Now()))
	blank := &view{image: &cluster.Image{}, replaced: make(chan struct{})}
	s.view.Store(blank)

	s.loader = cluster.NewLoader(w.Failover, func(name string, err error) { s.Report("run "+name, err) })
	s.loader.Install("view", cluster.PublisherFunc(s.publishView))
	s.loader.Install("metrics", cluster.PublisherFunc(s.publishMetrics))
	s.loader.Install("adoption", cluster.PublisherFunc(s.adoptFromImage))
	s.loader.Install("migration", &switchboard{session: s})
	s.loader.Load(snapshot)
	<-blank.replaced

	s.loops.Go(func() { s.runPoller(version) })
	s.loops.Go(s.runElection)
	s.loops.Go(s.runReporter)
	s.loops.Go(s.runDiscovery)
	return s, nil
}

// stop ends the duties before it gives up the lock, so that no write follows that.
// Every subscription has ended by now.
func (s *session) stop() {
	s.cancel()
	s.loops.Wait()
	s.loader.Close()
	ctx, cancel := context.WithTimeout(context.Background(), s.partingTimeout())
	defer cancel()
	if err := s.decider.Resign(ctx); err != nil {
		s.Report("give up the leader's lock", err)
	}
}

// tick is the pace of the election, and of scans while they are needed.
func (s *session) tick() time.Duration { return min(time.Second, s.Failover/10) }

// callTimeout bounds one call about one row.
func (s *session) callTimeout() time.Duration { return s.Failover / 3 }

// partingTimeout bounds each step of a shutdown that only saves others some waiting.
func (s *session) partingTimeout() time.Duration { return max(time.Second, s.Failover/5) }

func (s *session) image() *cluster.Image { return s.view.Load().image }

func (s *session) publishView(image *cluster.Image, _ cluster.Delta) error {
	close(s.view.Swap(&view{image: image, replaced: make(chan struct{})}).replaced)
	return nil
}

func (s *session) publishMetrics(image *cluster.Image, delta cluster.Delta) error {
	if scanned(image, delta) {
		leases, workers := image.Size()
		s.Telemetry.Loaded(image.Provenance.ScanEnded.Sub(image.Provenance.ScanStarted), leases, workers)
	}
	return nil
}

func scanned(image *cluster.Image, delta cluster.Delta) bool {
	return image.Provenance.Scans > delta.From.Provenance.Scans
}

// currentImage waits for an image from a scan that began after the call.
func (s *session) currentImage(ctx context.Context) (*cluster.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*s.Failover)
	defer cancel()
	asked, scans := time.Now(), s.image().Provenance.Scans
	for s.scanNow(); ; {
		v := s.view.Load()
		if p := v.image.Provenance; p.Scans > scans && !p.ScanStarted.Before(asked) {
			return v.image, nil
		}
		select {
		case <-v.replaced:
		case <-ctx.Done():
			return nil, fmt.Errorf("the lease table could not be scanned: %w", ctx.Err())
		}
	}
}

// subscriptions returns those that take leases, which leaves out any that is draining.
func (s *session) subscriptions() []*subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.streams)), func(sub *subscription) bool { return sub.ctx.Err() != nil })
}

// self describes this worker, without its load.
func (s *session) self() lease.Worker {
	self := lease.Worker{ID: s.WorkerID, Millrace: true, MaxLeases: s.MaxLeases}
	for _, sub := range s.subscriptions() {
		self.Streams = append(self.Streams, sub.id)
	}
	slices.Sort(self.Streams)
	return self
}

func (s *session) allTenures() []*tenure {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.tenures))
}

// get and write are single calls with a deadline.
func (s *session) get(ctx context.Context, key string) (lease.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, s.callTimeout())
	defer cancel()
	return s.Store.Get(ctx, key)
}

func (s *session) write(ctx context.Context, w lease.Write) error {
	ctx, cancel := context.WithTimeout(ctx, s.callTimeout())
	defer cancel()
	_, err := w.Do(ctx, s.Store)
	return err
}
