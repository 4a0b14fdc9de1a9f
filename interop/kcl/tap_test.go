//go:build interop

package kcl_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"
)

// tap stands between one Java worker and DynamoDB, and notes the calls that succeed.
type tap struct {
	url   string
	proxy *httputil.ReverseProxy
	used  atomic.Bool

	mu    sync.Mutex
	calls []call
}

type call struct {
	// at is when the reply came.
	at        time.Time
	operation string
	// key is the row's key in the lease table, if the call has one.
	key string
}

func (f *fleet) newTap() *tap {
	t := &tap{proxy: proxyTo(f, f.endpoints.DynamoURL)}
	t.url = serve(f, t)
	return t
}

func (t *tap) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t.used.Store(true)
	body, err := io.ReadAll(r.Body)
	var request struct {
		Key struct{ LeaseKey struct{ S string } }
	}
	if err != nil || json.Unmarshal(body, &request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	proxy := *t.proxy
	proxy.ModifyResponse = func(response *http.Response) error {
		t.mu.Lock()
		defer t.mu.Unlock()
		if response.StatusCode == http.StatusOK {
			t.calls = append(t.calls, call{time.Now(), operationOf(r), request.Key.LeaseKey.S})
		}
		return nil
	}
	proxy.ServeHTTP(w, r)
}

// times returns when an operation on a row succeeded, oldest first.
func (t *tap) times(operation, key string) []time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	var times []time.Time
	for _, c := range t.calls {
		if c.operation == operation && c.key == key {
			times = append(times, c.at)
		}
	}
	return times
}
