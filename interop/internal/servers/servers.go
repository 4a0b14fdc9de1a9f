//go:build interop

package servers

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/local"
)

// Pairs starts, by name, a Kinesis with a DynamoDB. Between them they cover all
// four servers.
var Pairs = map[string]func(testing.TB) local.Endpoints{
	"kinesalite+dynalite": func(t testing.TB) local.Endpoints {
		return local.Endpoints{KinesisURL: Kinesalite(t), DynamoURL: Dynalite(t)}
	},
	"kinesis-local+moto": func(t testing.TB) local.Endpoints {
		return local.Endpoints{KinesisURL: KinesisLocal(t), DynamoURL: Moto(t)}
	},
}

// KinesisLocal starts kinesis-local and returns its URL. It has no fan-out that
// the Go SDK can read. Its AT_TRIM_HORIZON listing includes later children, it
// accepts any position in an empty shard, and a closed shard's ending sequence
// number can be below those of its records. A sequence number that is no record's
// gives ResourceNotFoundException.
func KinesisLocal(t testing.TB) string {
	t.Helper()
	return "http://" + Start(t, func(port string) *exec.Cmd {
		cmd := exec.Command("node", Tool(t, "node", "node_modules/kinesis-local/main.js"))
		cmd.Dir = t.TempDir()
		cmd.Env = append(os.Environ(),
			"KINESIS_MOCK_PLAIN_PORT="+port,
			"KINESIS_MOCK_TLS_PORT="+FreePort(t),
			"KINESIS_MOCK_CERT_PATH="+Tool(t, "node", "node_modules/kinesis-local/server.json"),
			"SHARD_LIMIT=1000",
			"LOG_LEVEL=ERROR",
		)
		return cmd
	})
}

// Kinesalite starts kinesalite and returns its URL. A proxy adds stream ARNs and
// ShardFilter. It still reports no ChildShards and no lag, and has no fan-out.
func Kinesalite(t testing.TB) string {
	t.Helper()
	addr := startNode(t, "kinesalite", "{shardLimit: 1000, createStreamMs: 50, updateStreamMs: 50, deleteStreamMs: 50}")
	return serve(t, kinesaliteProxy{proxyTo(addr)})
}

// Dynalite starts dynalite and returns its URL. It has no transactions, cannot add
// an index to a table, and returns no item when a condition fails.
func Dynalite(t testing.TB) string {
	t.Helper()
	return "http://" + startNode(t, "dynalite", "{createTableMs: 50, updateTableMs: 50, deleteTableMs: 50}")
}

// Moto starts moto, for its DynamoDB, and returns its URL. moto takes no lock
// around a conditional write, so a proxy sends it one request at a time.
func Moto(t testing.TB) string {
	t.Helper()
	proxy := proxyTo(Start(t, func(port string) *exec.Cmd {
		return exec.Command(Tool(t, "moto", "bin/moto_server"), "-H", "127.0.0.1", "-p", port)
	}))
	var turn sync.Mutex
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A caller that stalls or has left must not take up a turn.
		body, err := io.ReadAll(r.Body)
		turn.Lock()
		defer turn.Unlock()
		if err != nil || r.Context().Err() != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		// moto goes on with a request whose caller has left, so its turn must too.
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		proxy.ServeHTTP(w, r.WithContext(ctx))
	}))
}

func startNode(t testing.TB, module, options string) string {
	t.Helper()
	return Start(t, func(port string) *exec.Cmd {
		// Both servers would otherwise exit when a caller abandons a request halfway.
		const surviveResets = "process.on('uncaughtException', e => { if (e.code !== 'ECONNRESET') throw e });"
		script := surviveResets + fmt.Sprintf("require(process.argv[1])(%s).listen(%s, '127.0.0.1')", options, port)
		return exec.Command("node", "-e", script, Tool(t, "node", "node_modules/"+module))
	})
}

// proxyTo keeps every header: moto finds the service in Authorization.
func proxyTo(addr string) *httputil.ReverseProxy {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: addr})
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
	return proxy
}

func serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}
