package worker

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/assignment"
	"github.com/millrace/millrace/lease"
)

const (
	// rowPollInterval is how often a row is read by a worker that waits on it.
	rowPollInterval = 100 * time.Millisecond
	// answerTime is how long a millrace worker has to claim a lease that it was
	// handed. It finds out within a discovery interval.
	answerTime = 650 * time.Millisecond
)

// end runs once the subscription's context has ended, and so while its tenures
// drain. It withdraws the worker's offer to read the stream before it looks for
// successors, so that no lease comes straight back.
func (sub *subscription) end() {
	defer close(sub.done)
	sub.elect.send()
	ctx, cancel := context.WithTimeout(context.Background(), sub.partingTimeout())
	if err := sub.reportNow(ctx); err != nil {
		sub.Report("withdraw this worker", err)
	}
	sub.successors = sub.chooseSuccessors(ctx)
	cancel()
	close(sub.planned)

	// Passing through the lock ensures that no tenure is about to begin.
	sub.allTenures()
	sub.serving.Wait()
	sub.outlet.Close()
	sub.declineStrays()

	sub.mu.Lock()
	delete(sub.streams, sub.id)
	sub.mu.Unlock()
	sub.leave()
}

// chooseSuccessors finds none in 2.x mode, where Java would not notice an assignment.
func (sub *subscription) chooseSuccessors(ctx context.Context) map[string]lease.Worker {
	if !sub.image().Version.LeaderAssigns() {
		return nil
	}
	image, err := sub.currentImage(ctx)
	if err != nil {
		return nil
	}
	successors := map[string]lease.Worker{}
	for _, move := range assignment.Handover(image, sub.WorkerID) {
		successor, _ := image.Worker(move.To)
		successors[move.Lease.Key()] = successor.Worker
	}
	return successors
}

// parting builds a hold's last write: to the worker that asked for the lease, to a
// chosen successor, or to nobody.
func (sub *subscription) parting(current lease.Lease) lease.Write {
	if current.InHandoff() {
		return lease.Assign(current, current.Owner, current.Offered == current.Owner)
	}
	if sub.ctx.Err() != nil {
		<-sub.planned
		if successor, ok := sub.successors[current.Key()]; ok {
			return lease.Assign(current, successor.ID, successor.Millrace)
		}
	}
	return lease.Release(current)
}

// seeOff makes sure that a lease which was handed over does not wait for a worker
// that will not come. It takes the lease back if it can, and frees it if not.
func (sub *subscription) seeOff(handed lease.Lease) *lease.Holder {
	row, unwanted := sub.awaitClaim(handed)
	switch {
	case unwanted && sub.ctx.Err() == nil:
		return sub.claim(row)
	case unwanted && row.Owner != "":
		ctx, cancel := context.WithTimeout(context.Background(), sub.partingTimeout())
		defer cancel()
		sub.decline(ctx, row)
	}
	return nil
}

// awaitClaim watches a lease that was handed to a millrace worker, which may be
// stopping too, or dead. It returns the row if that worker declined it or never answered.
func (sub *subscription) awaitClaim(handed lease.Lease) (row lease.Lease, unwanted bool) {
	patience := answerTime
	if sub.indexDown.Load() {
		patience += sub.tick() // the successor must find it by scanning
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for sleep(ctx, rowPollInterval) {
		row, err := sub.get(ctx, handed.Key())
		if errors.Is(err, lease.ErrNotFound) || err == nil && row.Counter != handed.Counter {
			return row, err == nil && row.Owner == "" && !row.Finished()
		}
	}
	return handed, true
}

// declineStrays frees the leases that name this worker although it never came to
// hold them: those given to it as it stopped.
func (sub *subscription) declineStrays() {
	ctx, cancel := context.WithTimeout(context.Background(), sub.partingTimeout())
	defer cancel()
	keys, err := sub.owned(ctx)
	if err != nil {
		for l := range sub.image().Leases() {
			if l.Owner == sub.WorkerID {
				keys = append(keys, l.Key())
			}
		}
	}
	var checks errgroup.Group
	checks.SetLimit(parallelWrites)
	for _, key := range keys {
		if streamOfKey(key) == sub.id {
			checks.Go(func() error {
				if row, err := sub.get(ctx, key); err == nil && row.Owner == sub.WorkerID && !row.InHandoff() {
					sub.decline(ctx, row)
				}
				return nil
			})
		}
	}
	_ = checks.Wait() // a lease that is missed expires
}

func (s *session) decline(ctx context.Context, row lease.Lease) {
	if err := s.write(ctx, lease.Release(row)); err != nil {
		s.leaseFault("give up a lease", err)
	}
}

func streamOfKey(key string) string {
	return key[:max(0, strings.LastIndexByte(key, ':'))]
}
