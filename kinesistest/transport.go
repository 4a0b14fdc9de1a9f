package kinesistest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"testing/iotest"
)

// errConnectionReset is what a socket gives, so that the SDK's retryer treats
// both transports alike.
var errConnectionReset error = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}

// reply is a response, whichever transport carries it.
type reply struct {
	status    int
	body      []byte
	truncated bool          // break off halfway through body
	events    *subscription // streamed in place of body
}

func (s *Server) writeHeader(h http.Header, rep reply) {
	h.Set("Date", s.Now().UTC().Format(http.TimeFormat))
	if rep.events != nil {
		h.Set("Content-Type", "application/vnd.amazon.eventstream")
		return
	}
	h.Set("Content-Type", "application/x-amz-json-1.1")
	h.Set("Content-Length", strconv.Itoa(len(rep.body)))
}

// ServeHTTP answers one Kinesis request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	rep, err := s.handle(r)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	s.writeHeader(w.Header(), rep)
	w.WriteHeader(rep.status)
	if rep.events == nil && !rep.truncated {
		_, _ = w.Write(rep.body)
		return
	}
	body := rep.reader()
	defer body.Close()
	if _, err := io.Copy(flushWriter{w}, body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

func (rep reply) reader() io.ReadCloser {
	switch {
	case rep.events != nil:
		return rep.events
	case rep.truncated:
		half := bytes.NewReader(rep.body[:len(rep.body)/2])
		return io.NopCloser(io.MultiReader(half, iotest.ErrReader(io.ErrUnexpectedEOF)))
	}
	return io.NopCloser(bytes.NewReader(rep.body))
}

type flushWriter struct{ w http.ResponseWriter }

func (f flushWriter) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}

// memoryClient serves each request on the caller's goroutine.
type memoryClient struct{ server *Server }

func (c memoryClient) Do(r *http.Request) (*http.Response, error) {
	if r.Body == nil {
		r = r.Clone(r.Context())
		r.Body = http.NoBody
	}
	defer r.Body.Close()
	rep, err := c.server.handle(r)
	if err != nil {
		return nil, err
	}
	resp := &http.Response{
		Status:        fmt.Sprintf("%d %s", rep.status, http.StatusText(rep.status)),
		StatusCode:    rep.status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        make(http.Header, 3),
		Body:          rep.reader(),
		ContentLength: int64(len(rep.body)),
		Request:       r,
	}
	if rep.events != nil {
		resp.ContentLength = -1
	}
	c.server.writeHeader(resp.Header, rep)
	return resp, nil
}
