package kinesistest

import (
	"context"
	"time"
)

// Request describes a call to a hook.
type Request struct {
	// Operation is the API's name for the call, such as "GetRecords". Before each
	// event of an open subscription the hook is asked about "SubscribeToShardEvent".
	Operation string
	// Stream is the stream's name, however the call addressed it.
	Stream string
	// Shard is the id of the shard that the call names or reads, if any.
	Shard string
	// AccessKeyID identifies the caller. See [Server.AWSConfigFor].
	AccessKeyID string
	// Keys holds the partition key of each record of a put; a missing key is "".
	Keys []string
}

// Fault is what goes wrong with one request. The zero value is nothing. Fields
// combine, and those that do not suit the operation are ignored.
//
// The SDK retries some failures, and each attempt is a request of its own.
type Fault struct {
	// Delay holds the request back. If the caller gives up meanwhile, the request
	// has no effect.
	Delay time.Duration
	// Hang holds the request until the caller gives up. A subscription goes
	// silent and stays open.
	Hang bool
	// Error refuses the request with the named error, such as
	// "ProvisionedThroughputExceededException". It ends a subscription.
	Error string
	// LoseReply performs the request, then breaks the connection instead of
	// replying. A subscription breaks without sending the event.
	LoseReply bool
	// Truncate performs the request, then breaks the connection halfway through
	// the reply's body or the event's frame.
	Truncate bool

	// EmptyPage makes a read return no records and stay where it is.
	EmptyPage bool
	// Lag, if positive, replaces a read's MillisBehindLatest.
	Lag time.Duration
	// PageSize, if positive, caps the records of a read or the shards of a listing.
	PageSize int
	// HideShards leaves the shards with these ids out of a listing, or out of the
	// children reported at a shard's end.
	HideShards []string
	// FailEntries maps indexes of PutRecords entries to the errors they fail with:
	// "ProvisionedThroughputExceededException" or "InternalFailure" on AWS.
	FailEntries map[int]string
}

// SetHook has hook decide the fault of each later request; nil removes it. The
// hook runs concurrently with itself and under no lock, so it may block or call
// the server's methods. Those methods do not pass through it.
func (s *Server) SetHook(hook func(Request) Fault) { s.hook.Store(&hook) }

// consultHook returns the request's fault after sitting out its Delay or Hang.
func (s *Server) consultHook(ctx context.Context, req Request) (Fault, error) {
	hook := s.hook.Load()
	if hook == nil || *hook == nil {
		return Fault{}, nil
	}
	fault := (*hook)(req)
	switch {
	case fault.Hang:
		return fault, s.wait(ctx, nil, nil)
	case fault.Delay > 0:
		return fault, s.wait(ctx, nil, time.After(fault.Delay))
	}
	return fault, nil
}

func (f Fault) injectedError() *apiError {
	return &apiError{Type: f.Error, Message: "Injected by kinesistest."}
}

// limit lowers a page size to the fault's.
func (f Fault) limit(size int) int {
	if f.PageSize > 0 {
		return min(size, f.PageSize)
	}
	return size
}
