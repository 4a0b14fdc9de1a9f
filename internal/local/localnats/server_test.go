package localnats_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/local/localnats"
)

func connect(t *testing.T, url string) jetstream.JetStream {
	conn, err := nats.Connect(url, nats.Timeout(time.Minute))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	require.NoError(t, err)
	return js
}

func TestRestartKeepsPortAndStore(t *testing.T) {
	server, err := localnats.Start("127.0.0.1:0", t.TempDir())
	require.NoError(t, err)
	defer server.Close()
	url := server.URL()
	js := connect(t, url)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders"})
	require.NoError(t, err)
	_, err = js.Publish(t.Context(), "orders", []byte("kept"))
	require.NoError(t, err)

	server.Close()
	require.NoError(t, server.Restart())

	stream, err := connect(t, url).Stream(t.Context(), "orders")
	require.NoError(t, err)
	msg, err := stream.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, "kept", string(msg.Data))
}

func TestBusyPortIsNamed(t *testing.T) {
	first, err := localnats.Start("127.0.0.1:0", t.TempDir())
	require.NoError(t, err)
	defer first.Close()
	_, err = localnats.Start(strings.TrimPrefix(first.URL(), "nats://"), t.TempDir())
	require.ErrorContains(t, err, "address already in use")
}
