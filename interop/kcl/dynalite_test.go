//go:build interop

package kcl_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/interop/internal/servers"
)

const ownerIndex = `{
	"AttributeDefinitions": [
		{"AttributeName": "leaseKey", "AttributeType": "S"}, {"AttributeName": "leaseOwner", "AttributeType": "S"}],
	"GlobalSecondaryIndexes": [{
		"IndexName": "LeaseOwnerToLeaseKeyIndex",
		"KeySchema": [{"AttributeName": "leaseOwner", "KeyType": "HASH"}, {"AttributeName": "leaseKey", "KeyType": "RANGE"}],
		"Projection": {"ProjectionType": "KEYS_ONLY"}}]}`

// indexedDynalite starts a dynalite whose lease table gets the owner index when it
// is created. Java adds the index afterwards, which dynalite cannot do.
func indexedDynalite(t testing.TB) string {
	proxy := proxyTo(t, servers.Dynalite(t))
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the caller has left
		}
		if operationOf(r) == "CreateTable" {
			body = withOwnerIndex(t, body)
		}
		// dynalite exits if a request is abandoned halfway, so each is seen through.
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		proxy.ServeHTTP(w, r.WithContext(ctx))
	}))
}

func withOwnerIndex(t testing.TB, request []byte) []byte {
	var table, index map[string]json.RawMessage
	assert.NoError(t, json.Unmarshal(request, &table))
	assert.NoError(t, json.Unmarshal([]byte(ownerIndex), &index))
	if string(table["TableName"]) == `"`+groupName+`"` && table["GlobalSecondaryIndexes"] == nil {
		maps.Copy(table, index)
	}
	request, err := json.Marshal(table)
	assert.NoError(t, err)
	return request
}

func operationOf(r *http.Request) string {
	_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	return operation
}

func proxyTo(t testing.TB, endpoint string) *httputil.ReverseProxy {
	target, err := url.Parse(endpoint)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	transport := &http.Transport{MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Second}
	t.Cleanup(transport.CloseIdleConnections)
	proxy.Transport = transport
	// A worker that stops leaves calls behind, which is not worth a line in the log.
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return proxy
}

func serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}
