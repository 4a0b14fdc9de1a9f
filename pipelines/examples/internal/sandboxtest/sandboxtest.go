// Package sandboxtest runs an example in a test.
package sandboxtest

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/pipelines/examples/internal/sandbox"
)

// Output returns what an example prints on the embedded servers.
func Output(t *testing.T, example sandbox.Example) string {
	t.Helper()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out strings.Builder
	require.NoError(t, sandbox.Run(ctx, "", &out, example))
	require.NoError(t, ctx.Err(), "it did not end by itself, and printed:\n%s", &out)
	return out.String()
}
