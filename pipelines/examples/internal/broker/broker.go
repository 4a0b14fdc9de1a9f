// Package broker gives an example a NATS server, and shows what reaches it.
package broker

import (
	"errors"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/internal/local"
	"github.com/millrace/millrace/internal/local/localnats"
	"github.com/millrace/millrace/pipelines/examples/internal/sandbox"
)

// With calls use with a server's URL, and meanwhile reports each message under the
// subject "orders". The server is embedded, or on AWS the one at $NATS_URL.
func With(env *sandbox.Env, use func(url string) error) error {
	url := os.Getenv("NATS_URL")
	if env.Embedded {
		store, err := os.MkdirTemp("", "millrace-example-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(store)
		server, err := localnats.Start(local.FreePort, store)
		if err != nil {
			return err
		}
		defer server.Close()
		url = server.URL()
	} else if url == "" {
		return errors.New("no NATS server: set NATS_URL to nats://HOST:PORT")
	}
	conn, err := nats.Connect(url, nats.Timeout(30*time.Second))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Subscribe("orders.>", func(msg *nats.Msg) {
		env.Report("%s  key=%s  %s", msg.Subject, msg.Header.Get(connector.MetadataKey), msg.Data)
	})
	if err := errors.Join(err, conn.Flush()); err != nil {
		return err
	}
	return use(url)
}
