//go:build interop

package servers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
)

// kinesaliteProxy adds two things that Kinesis gained after kinesalite was written.
type kinesaliteProxy struct{ next http.Handler }

func (p kinesaliteProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	var args struct {
		StreamARN   string
		ShardFilter *shardFilter
	}
	if err == nil {
		err = json.Unmarshal(body, &args)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if _, name, ok := strings.Cut(args.StreamARN, ":stream/"); ok {
		body = fmt.Appendf(nil, `{"StreamName":%q,%s`, name, bytes.TrimSpace(body)[1:])
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	if args.ShardFilter == nil {
		p.next.ServeHTTP(w, r)
		return
	}

	upstream := httptest.NewRecorder()
	p.next.ServeHTTP(upstream, r)
	reply := upstream.Body.Bytes()
	var listing struct{ Shards []shard }
	if upstream.Code == http.StatusOK && json.Unmarshal(reply, &listing) == nil {
		listing.Shards = slices.DeleteFunc(listing.Shards, func(s shard) bool { return !args.ShardFilter.matches(s) })
		reply, _ = json.Marshal(listing) // it was just decoded
	}
	maps.Copy(w.Header(), upstream.Header())
	w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	w.WriteHeader(upstream.Code)
	_, _ = w.Write(reply)
}

type shard struct {
	ID                  string `json:"ShardId"`
	Parent              string `json:"ParentShardId,omitempty"`
	AdjacentParent      string `json:"AdjacentParentShardId,omitempty"`
	HashKeyRange        json.RawMessage
	SequenceNumberRange struct {
		Starting string `json:"StartingSequenceNumber"`
		Ending   string `json:"EndingSequenceNumber,omitempty"`
	}
}

type shardFilter struct {
	Type      string
	ShardID   string
	Timestamp float64
}

// matches assumes that no shard has aged out, which holds for a test's lifetime.
func (f shardFilter) matches(s shard) bool {
	sequences := s.SequenceNumberRange
	open := sequences.Ending == ""
	// Times are whole seconds, so a shard counts as open for all of its last one.
	outlives := open || f.Timestamp < secondsIn(sequences.Ending)+1
	switch f.Type {
	case "AFTER_SHARD_ID":
		return s.ID > f.ShardID
	case "AT_LATEST":
		return open
	case "AT_TRIM_HORIZON":
		return s.Parent == ""
	case "FROM_TIMESTAMP":
		return outlives
	case "AT_TIMESTAMP":
		return outlives && (s.Parent == "" || secondsIn(sequences.Starting) <= f.Timestamp)
	}
	return true
}

// secondsIn reads the epoch time that kinesalite keeps in bits 36 to 71 of a sequence number.
func secondsIn(sequence string) float64 {
	n, _ := new(big.Int).SetString(sequence, 10)
	return float64(n.Rsh(n, 36).Uint64() & (1<<36 - 1))
}
