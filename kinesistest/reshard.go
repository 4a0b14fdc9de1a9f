package kinesistest

import (
	"slices"
	"time"
)

func (st *streamState) openShard(id string) (*shard, error) {
	sh, err := st.shard(id)
	if err == nil && sh.closed() {
		return nil, errorf(invalidArgument, "Shard %s in stream %s has already been merged or split.", id, st.name)
	}
	return sh, err
}

// split closes an open shard. Its upper child starts at the given key.
func (st *streamState) split(parent *shard, at hashKey, now time.Time) error {
	if at.compare(parent.first) <= 0 || at.compare(parent.last) > 0 {
		return errorf(invalidArgument, "NewStartingHashKey %s is not inside shard %s.", at, parent.id)
	}
	parent.close(now)
	i := st.openIndex(at)
	lower := st.addShard(parent.first, at.previous(), now, parent)
	upper := st.addShard(at, parent.last, now, parent)
	st.open = slices.Replace(st.open, i, i+1, lower, upper)
	return nil
}

func (st *streamState) merge(id, adjacentID string, now time.Time) (*shard, error) {
	a, err := st.openShard(id)
	if err != nil {
		return nil, err
	}
	b, err := st.openShard(adjacentID)
	if err != nil {
		return nil, err
	}
	i, j := st.openIndex(a.first), st.openIndex(b.first)
	if i-j != 1 && j-i != 1 {
		return nil, errorf(invalidArgument, "Shards %s and %s in stream %s are not adjacent.", id, adjacentID, st.name)
	}
	i = min(i, j)
	a.close(now)
	b.close(now)
	child := st.addShard(st.open[i].first, st.open[i+1].last, now, a, b)
	st.open = slices.Replace(st.open, i, i+2, child)
	return child, nil
}

// rescale reaches n equal shards as the service does, by splitting and then
// merging, which leaves short-lived shards between the old and the new.
func (st *streamState) rescale(n int, now time.Time) error {
	for i := range n {
		first, _ := uniformRange(i, n)
		if sh := st.open[st.openIndex(first)]; sh.first != first {
			if err := st.split(sh, first, now); err != nil {
				return err
			}
		}
	}
	for i := range n {
		for _, last := uniformRange(i, n); st.open[i].last != last; {
			if _, err := st.merge(st.open[i].id, st.open[i+1].id, now); err != nil {
				return err
			}
		}
	}
	return nil
}

// reshard runs a change of shards that a caller asked for.
func (s *Server) reshard(c *call, change func(*streamState) error) error {
	st, err := s.active(c)
	if err != nil {
		return err
	}
	if st.mode == onDemand {
		return errorf(validation, "%s is not supported for on-demand stream %s.", c.request.Operation, st.name)
	}
	if err := change(st); err != nil {
		return err
	}
	s.begin(st, "UPDATING", c.now)
	return nil
}

func (s *Server) splitShard(c *call) (result, error) {
	return object{}, s.reshard(c, func(st *streamState) error {
		parent, err := st.openShard(c.ShardToSplit)
		if err != nil {
			return err
		}
		at, err := parseHashKey("NewStartingHashKey", c.NewStartingHashKey)
		if err != nil {
			return err
		}
		return st.split(parent, at, c.now)
	})
}

func (s *Server) mergeShards(c *call) (result, error) {
	return object{}, s.reshard(c, func(st *streamState) error {
		_, err := st.merge(c.ShardToMerge, c.AdjacentShardToMerge, c.now)
		return err
	})
}

func (s *Server) updateShardCount(c *call) (result, error) {
	var out object
	err := s.reshard(c, func(st *streamState) error {
		current := len(st.open)
		target, err := bounded("TargetShardCount", c.TargetShardCount, 0, 1, maxOpenShards)
		if err != nil {
			return err
		}
		if target > 2*current || 2*target < current {
			return errorf(invalidArgument, "UpdateShardCount can at most double or halve the %d open shards; the target is %d.", current, target)
		}
		out = object{"StreamName": st.name, "StreamARN": st.arn, "CurrentShardCount": current, "TargetShardCount": target}
		return st.rescale(target, c.now)
	})
	return out, err
}
