package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/assignment"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/lineage"
	"github.com/millrace/millrace/lease"
)

// createChildren gives a drained shard's children their leases, and returns their
// ids. That comes before SHARD_END: after it, Java would never create them.
func (h *hold) createChildren(ctx context.Context, children []lineage.Shard) (ids []string, ok bool) {
	ctx, span := h.Telemetry.Step(ctx, "shard end", h.shardAttribute())
	for {
		ids, err := h.tryCreateChildren(ctx, children)
		if err == nil {
			span.End(nil)
			return ids, true
		}
		if ctx.Err() == nil {
			h.set(Finishing, err)
			h.tableFault("create the leases of child shards", err)
		}
		if !sleep(ctx, h.tick()) {
			span.End(err)
			return nil, false
		}
	}
}

func (h *hold) tryCreateChildren(ctx context.Context, children []lineage.Shard) ([]string, error) {
	parent := h.holder.Lease()
	if len(children) == 0 {
		shards, err := lineage.List(ctx, h.Kinesis, h.request.Topic, time.Time{})
		if err != nil {
			return nil, err
		}
		children = lineage.Children(shards, parent.ShardID)
		if len(children) == 0 && slices.ContainsFunc(shards, func(s lineage.Shard) bool { return s.ID == parent.ShardID }) {
			return nil, fmt.Errorf("%s has ended, but Kinesis lists no child of it yet", parent.ShardID)
		}
	}

	var ids []string
	var rows []lease.Lease
	for _, child := range children {
		ids = append(ids, child.ID)
		leased, err := h.allLeased(ctx, child.Parents)
		if err != nil {
			return nil, err
		}
		if leased {
			rows = append(rows, child.Lease(h.id, parent.Origin))
		}
	}
	slices.Sort(ids)
	if err := h.create(ctx, rows); err != nil || len(rows) > 0 && len(rows) == len(children) {
		return ids, err
	}

	// A missing lease blocks nobody, so a merged child made now would run ahead of
	// its other parent. Only the whole lineage tells whether that one is gone, or
	// still to come and will make the child itself.
	image, err := h.currentImage(ctx)
	if err != nil {
		return nil, err
	}
	shards, err := lineage.List(ctx, h.Kinesis, h.request.Topic, time.Time{})
	if err != nil {
		return nil, err
	}
	leases := group.LeasesOf(image, h.id)
	parent.Checkpoint = lease.ShardEnd()
	leases[parent.ShardID] = parent
	return ids, h.fill(ctx, shards, leases)
}

func (h *hold) allLeased(ctx context.Context, shardIDs []string) (bool, error) {
	for _, id := range shardIDs {
		if id == h.holder.Lease().ShardID {
			continue
		}
		if _, err := h.get(ctx, lease.Key(h.id, id)); errors.Is(err, lease.ErrNotFound) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return true, nil
}

// takeChildren starts a finished shard's ready children here, which is quicker than
// waiting for the leader. Any that it misses are placed like other free leases.
func (sub *subscription) takeChildren(finished lease.Lease) {
	// The finished shard still has its tenure.
	room := sub.MaxLeases - len(sub.allTenures()) + 1
	for _, id := range finished.Children {
		child, err := sub.get(sub.ctx, lease.Key(sub.id, id))
		if err != nil || child.Owner != "" || child.Finished() || sub.MaxLeases > 0 && room <= 0 {
			continue
		}
		if ready, _ := sub.parentsFinished(sub.ctx, child); ready {
			sub.take(child, assignment.Unowned)
			room--
		}
	}
}
