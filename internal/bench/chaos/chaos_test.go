//go:build linux

package main

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/internal/local"
	"github.com/millrace/millrace/internal/local/localnats"
)

func TestAuditCatchesEachViolation(t *testing.T) {
	for verdict, stored := range map[string][]string{
		"": {"a 0", "b 0", "a 1"},
		"1 lost, 0 out of key order, 0 duplicates, 0 altered": {"a 0", "a 1"},
		"0 lost, 1 out of key order, 0 duplicates, 0 altered": {"a 1", "b 0", "a 0"},
		"0 lost, 0 out of key order, 1 duplicates, 0 altered": {"a 0", "a 1", "a 0", "b 0"},
		"1 lost, 0 out of key order, 0 duplicates, 1 altered": {"a 0", "a 1", "b?"},
	} {
		t.Run(verdict, func(t *testing.T) {
			server, err := localnats.Start(local.FreePort, t.TempDir())
			require.NoError(t, err)
			defer server.Close()
			a, err := openAudit(t.Context(), server.URL())
			require.NoError(t, err)
			defer a.close()
			for _, key := range []string{"a", "b", "a"} {
				a.ledger.Write(key)
			}
			for _, data := range stored {
				_, err := a.conn.RequestMsg(&nats.Msg{Subject: name, Data: []byte(data), Header: nats.Header{connector.MetadataKey: {data[:1]}}}, patience)
				require.NoError(t, err)
			}
			if err := a.judge(t.Context()); verdict == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, verdict)
			}
		})
	}
}

func TestGrowthTellsLeaksFromIdleConnections(t *testing.T) {
	first := footprint{goroutines: 80, files: 20, heap: 4e6, resident: 50e6}
	require.NoError(t, growth([]footprint{first, {90, 25, 5e6, 55e6}}))
	for what, last := range map[string]footprint{
		"goroutines": {90, 20, 4e6, 50e6},
		"open files": {80, 50, 4e6, 50e6},
		"heap":       {80, 20, 7e6, 50e6},
		"resident":   {80, 20, 4e6, 80e6},
	} {
		require.ErrorContains(t, growth([]footprint{first, last}), what)
	}
}

// A plan that broke these rules would blame the workers for the command's own mistake.
func TestPlansStrikeOnlyWhatRunsAndCureEverything(t *testing.T) {
	for seed := range uint64(200) {
		down, brokerDown := [slots]bool{1: true, 2: true, 3: true}, false
		for _, s := range plan(rand.New(rand.NewPCG(seed, 0)), 2*time.Minute) {
			switch s.action {
			case kill, terminate, freeze:
				require.False(t, down[s.target] || s.target == survivor && s.action != freeze, "seed %d: %v", seed, s)
				down[s.target] = true
			case start, restart, thaw:
				require.True(t, down[s.target] && (!brokerDown || s.action == thaw), "seed %d: %v", seed, s)
				down[s.target] = false
			case killBroker, stopBroker, startBroker:
				require.Equal(t, s.action == startBroker, brokerDown, "seed %d: %v", seed, s)
				brokerDown = !brokerDown
			}
		}
		require.Zero(t, down)
		require.False(t, brokerDown)
	}
}
