package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// watchStdout returns stdout, and a context that ends once nobody reads it. Left
// alone, SIGPIPE would kill the process with its leases held.
func watchStdout(ctx context.Context) (context.Context, io.Writer) {
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, watchedStdout{cancel}
}

var errStdoutClosed = errors.New("stdout is closed")

type watchedStdout struct{ cancel context.CancelCauseFunc }

func (w watchedStdout) Write(data []byte) (int, error) {
	n, err := os.Stdout.Write(data)
	if errors.Is(err, syscall.EPIPE) {
		w.cancel(errStdoutClosed)
	}
	return n, err
}
