package connector_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/connector"
	"github.com/millrace/millrace/kinesistest"
	"github.com/millrace/millrace/lease"
)

func (m member) probe(route string) (code int, body string) {
	reply := httptest.NewRecorder()
	connector.HealthHandler(m.Subscriber).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/mounted/"+route, nil))
	return reply.Code, reply.Body.String()
}

func (m member) assertReady(t *testing.T) {
	t.Helper()
	code, body := m.probe("readyz")
	assert.Equal(t, http.StatusOK, code, body)
}

func (m member) assertLiveButUnready(t *testing.T, cause string) {
	t.Helper()
	code, body := m.probe("readyz")
	assert.Equal(t, http.StatusServiceUnavailable, code)
	assert.Contains(t, body, cause)
	code, body = m.probe("healthz")
	assert.Equal(t, http.StatusOK, code, body)
}

func TestHealthNamesEachStallAndForgetsIt(t *testing.T) {
	// Each stage starts a worker whose fault lasts while broken is set.
	for cause, stage := range map[string]func(r *rig, broken *atomic.Bool) member{
		"has not acked the oldest record": func(r *rig, broken *atomic.Bool) member {
			return r.start("a", func(msg *message.Message) {
				for broken.Load() {
					time.Sleep(time.Second)
				}
				r.ack(msg)
			})
		},
		"the sink is down": func(r *rig, broken *atomic.Bool) member {
			m := r.subscriber("a")
			go func() {
				assert.NoError(r.t, m.ConsumeBatches(context.Background(), topic, func(context.Context, []connector.Record) error {
					if broken.Load() {
						return errors.New("the sink is down")
					}
					return nil
				}))
			}()
			return m
		},
		"KMS key is unusable": func(r *rig, broken *atomic.Bool) member {
			r.kinesis.SetHook(func(call kinesistest.Request) (fault kinesistest.Fault) {
				if broken.Load() && call.Operation == "GetRecords" {
					fault.Error = "KMSDisabledException"
				}
				return fault
			})
			return r.start("a", r.ack)
		},
		"no leader": func(r *rig, broken *atomic.Bool) member {
			m := r.start("a", r.ack)
			r.every(time.Second, func() { m.store.cut.Store(broken.Load()) })
			return m
		},
	} {
		t.Run(cause, func(t *testing.T) {
			simulate(t, 1, func(r *rig) {
				var broken atomic.Bool
				m := stage(r, &broken)
				r.every(time.Second, func() { r.put(1) })
				time.Sleep(5 * time.Second)
				m.assertReady(r.t)

				broken.Store(true)
				time.Sleep(30 * time.Second)
				m.assertLiveButUnready(r.t, cause)

				broken.Store(false)
				time.Sleep(20 * time.Second)
				m.assertReady(r.t)
			})
		})
	}
}

func TestHealthFollowsASubscription(t *testing.T) {
	simulate(t, 2, func(r *rig) {
		r.subscriber("idle").assertLiveButUnready(r.t, "no subscription")

		m := r.start("a", r.ack)
		time.Sleep(5 * time.Second)
		require.NoError(r.t, m.Pause(topic))
		r.put(10)
		time.Sleep(time.Minute)
		m.assertReady(r.t)

		var report struct{ Workers []connector.Health }
		_, body := m.probe("shards")
		require.NoError(r.t, json.Unmarshal([]byte(body), &report))
		require.Len(r.t, report.Workers, 1)
		require.Len(r.t, report.Workers[0].Shards, 2)
		assert.Equal(r.t, "a", report.Workers[0].Leader)
		assert.Equal(r.t, "paused", report.Workers[0].Shards[0].State)
		assert.InDelta(r.t, 60, report.Workers[0].Shards[0].LagSeconds, 1)

		require.NoError(r.t, r.kinesis.DeleteStream(topic))
		time.Sleep(30 * time.Second)
		m.assertLiveButUnready(r.t, "stream does not exist")
	})
}

// deafStore ignores the deadlines of its lock calls, which no outage could cause.
type deafStore struct {
	lease.Store
	deaf atomic.Bool
}

func (s *deafStore) SwapLock(ctx context.Context, table lease.Table, seen, next *lease.Lock) error {
	for s.deaf.Load() {
		time.Sleep(time.Second)
	}
	return s.Store.SwapLock(ctx, table, seen, next)
}

func TestLivenessFailsWhenTheWorkerIsWedged(t *testing.T) {
	simulate(t, 1, func(r *rig) {
		store := &deafStore{Store: r.store}
		m := r.start("a", r.ack, func(c *connector.SubscriberConfig) { c.LeaseStore = store })
		store.deaf.Store(true)
		defer store.deaf.Store(false)
		time.Sleep(70 * time.Second)
		code, body := m.probe("healthz")
		assert.Equal(r.t, http.StatusServiceUnavailable, code)
		assert.Contains(r.t, body, "stood still")
	})
}
