package reader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/budget"
	"github.com/millrace/millrace/internal/wire"
)

const (
	// A reply this small is read without a reservation, so that idle shards
	// keep up, and can end, while the budget is spent.
	smallReply = 4 << 10
	// patience is how long a reply may wait on its connection for memory.
	patience = 5 * time.Second
)

// errNoRoom says that a reply was given up for want of memory.
var errNoRoom = errors.New("no memory for the reply")

// intake brings replies into memory, reserving each before it is read.
//
// A connection cannot wait for ever. When memory is slow to come the reply is
// given up, and its size is reserved before it is asked for again, with no call
// open and no deadline running.
type intake struct {
	share *budget.Share
	owed  int64 // the cost of the reply last given up
}

// replyCost covers a reply's JSON and the records decoded from it.
func replyCost(size int) int64 { return 2 * int64(size) }

// await waits until it is worth asking for another reply.
func (in *intake) await(ctx context.Context) error {
	if err := in.share.WaitForRoom(ctx); err != nil {
		return err
	}
	if err := in.share.Reserve(ctx, in.owed); err != nil {
		return err
	}
	in.owed = 0
	return nil
}

// buffer reserves memory for a reply and returns size bytes to read it into.
// The caller recycles them.
func (in *intake) buffer(ctx context.Context, size int) (*[]byte, error) {
	if size > wire.MaxSize {
		return nil, fmt.Errorf("reply is larger than the limit of %d bytes", wire.MaxSize)
	}
	if size > smallReply {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if in.share.Reserve(ctx, replyCost(size)) != nil {
			in.owed = replyCost(size)
			return nil, errNoRoom
		}
	}
	class, capacity := sizeClass(size)
	buf, ok := buffers[class].Get().(*[]byte)
	if !ok {
		buf = new(make([]byte, capacity))
	}
	*buf = (*buf)[:size]
	return buf, nil
}

// readBody reads a body of the given length, which is negative if unknown.
func (in *intake) readBody(ctx context.Context, body io.Reader, length int64) (*[]byte, error) {
	if length < 0 {
		return in.readChunked(ctx, body)
	}
	buf, err := in.buffer(ctx, int(min(length, wire.MaxSize+1)))
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(body, *buf); err != nil {
		recycle(buf)
		return nil, err
	}
	return buf, nil
}

// readChunked reserves as it goes, doubling its buffer.
func (in *intake) readChunked(ctx context.Context, body io.Reader) (*[]byte, error) {
	buf, err := in.buffer(ctx, smallReply)
	for filled := 0; err == nil; {
		var n int
		n, err = body.Read((*buf)[filled:])
		filled += n
		switch {
		case err == io.EOF:
			*buf = (*buf)[:filled]
			return buf, nil
		case err != nil:
			recycle(buf)
		case filled == len(*buf):
			full := buf
			if buf, err = in.buffer(ctx, 2*filled); err == nil {
				copy(*buf, *full)
			}
			recycle(full)
		}
	}
	return nil, err
}

// buffers holds spare buffers by size class. They belong to no shard, so an
// idle one keeps none.
var buffers [4 * bits.UintSize]sync.Pool

// sizeClass rounds size up by at most a quarter.
func sizeClass(size int) (class, capacity int) {
	last := max(size, smallReply) - 1
	shift := bits.Len(uint(last)) - 3
	return 4*shift + last>>shift&3, (last>>shift + 1) << shift
}

func recycle(buf *[]byte) {
	class, _ := sizeClass(cap(*buf))
	buffers[class].Put(buf)
}
