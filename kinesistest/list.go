package kinesistest

import (
	"slices"
	"sort"
)

type shardFilter struct {
	Type      string
	ShardID   string
	Timestamp *timestamp
}

func (f shardFilter) check() error {
	switch f.Type {
	case "", "AT_LATEST", "AT_TRIM_HORIZON", "FROM_TRIM_HORIZON":
	case "AFTER_SHARD_ID":
		if f.ShardID == "" {
			return errorf(invalidArgument, "ShardFilter %s needs a ShardId.", f.Type)
		}
	case "AT_TIMESTAMP", "FROM_TIMESTAMP":
		if f.Timestamp == nil {
			return errorf(invalidArgument, "ShardFilter %s needs a Timestamp.", f.Type)
		}
	default:
		return errorf(validation, "ShardFilter type %q is unknown.", f.Type)
	}
	return nil
}

func (f shardFilter) matches(sh *shard) bool {
	if sh.expired() {
		return false
	}
	original := len(sh.parents) == 0
	switch f.Type {
	case "AT_LATEST":
		return !sh.closed()
	case "AT_TRIM_HORIZON":
		return original || sh.parents[0].expired()
	case "AT_TIMESTAMP":
		t := max(*f.Timestamp, sh.stream.horizon)
		return (original || sh.openedAt <= t) && (!sh.closed() || sh.closedAt >= t)
	case "FROM_TIMESTAMP":
		return !sh.closed() || sh.closedAt >= *f.Timestamp
	}
	return true
}

type listedShard struct {
	ID                  string `json:"ShardId"`
	Parent              string `json:"ParentShardId,omitempty"`
	AdjacentParent      string `json:"AdjacentParentShardId,omitempty"`
	HashKeyRange        hashKeyRange
	SequenceNumberRange struct {
		StartingSequenceNumber string
		EndingSequenceNumber   string `json:",omitempty"`
	}
}

func (sh *shard) listed() listedShard {
	out := listedShard{ID: sh.id, HashKeyRange: sh.hashRange}
	if len(sh.parents) > 0 {
		out.Parent = sh.parents[0].id
	}
	if len(sh.parents) > 1 {
		out.AdjacentParent = sh.parents[1].id
	}
	out.SequenceNumberRange.StartingSequenceNumber = sh.sequence(sh.start)
	if sh.closed() {
		out.SequenceNumberRange.EndingSequenceNumber = sh.sequence(sh.end)
	}
	return out
}

// after is the number of the first shard whose id follows the given one.
func (st *streamState) after(id string) int {
	return sort.Search(len(st.shards), func(i int) bool { return st.shards[i].id > id })
}

// list returns a page of shards, and the first shard of the next page if any.
func (st *streamState) list(from, limit int, filter shardFilter, fault Fault) (page []listedShard, rest *shard) {
	page = []listedShard{}
	for _, sh := range st.shards[min(from, len(st.shards)):] {
		if !filter.matches(sh) || slices.Contains(fault.HideShards, sh.id) {
			continue
		}
		if len(page) == fault.limit(limit) {
			return page, sh
		}
		page = append(page, sh.listed())
	}
	return page, nil
}

func (c *call) checkNextToken() error {
	switch {
	case !c.NextToken.given:
		return nil
	case c.NextToken.arn == "":
		return errorf(invalidArgument, "NextToken is invalid.")
	case c.NextToken.expired(c.now):
		return errorf("ExpiredNextTokenException", "NextToken is older than %s.", tokenLife)
	}
	return nil
}

// resumeListing replaces a call's NextToken with the arguments it stands for.
func (c *call) resumeListing() error {
	if c.StreamName != "" || c.StreamARN != "" || c.StreamCreationTimestamp != nil || c.ExclusiveStartShardID != "" {
		return errorf(invalidArgument, "NextToken cannot be given with StreamName, StreamARN, StreamCreationTimestamp or ExclusiveStartShardId.")
	}
	if err := c.checkNextToken(); err != nil {
		return err
	}
	t := c.NextToken
	c.StreamARN, c.StreamCreationTimestamp = t.arn, &t.created
	c.ShardFilter = shardFilter{Type: t.detail, Timestamp: new(timestamp(t.next))}
	return nil
}

func (s *Server) listShards(c *call) (result, error) {
	limit, err := bounded("MaxResults", c.MaxResults, 1000, 1, 10000)
	if err != nil {
		return nil, err
	}
	if c.NextToken.given {
		err = c.resumeListing()
	} else {
		err = c.ShardFilter.check()
	}
	if err != nil {
		return nil, err
	}
	st, err := s.addressed(c)
	switch {
	case err != nil:
		return nil, err
	case c.StreamCreationTimestamp != nil && *c.StreamCreationTimestamp != st.created:
		return nil, streamNotFound(st.arn)
	case st.status(c.now) == "CREATING":
		return nil, st.busy()
	}
	if err := s.limitCalls(c, st.rates, listShardsRate); err != nil {
		return nil, err
	}
	from := max(c.NextToken.shard, st.after(max(c.ExclusiveStartShardID, c.ShardFilter.ShardID)))
	page, rest := st.list(from, min(limit, 1000), c.ShardFilter, c.fault)
	out := object{"Shards": page}
	if rest != nil {
		next := token{arn: st.arn, created: st.created, issued: stamp(c.now), shard: rest.number, detail: c.ShardFilter.Type}
		if t := c.ShardFilter.Timestamp; t != nil {
			next.next = uint64(max(*t, 0))
		}
		out["NextToken"] = next.String()
	}
	return out, nil
}
