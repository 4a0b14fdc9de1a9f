package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/pipelines/examples/internal/sandboxtest"
)

func TestOrdersReachNATSInKeyOrder(t *testing.T) {
	out := sandboxtest.Output(t, run)
	assert.Regexp(t, `(?s)key=north  \{"id":1,.*key=north  \{"id":3,.*key=north  \{"id":5,`, out)
	assert.Regexp(t, `(?s)key=south  \{"id":2,.*key=south  \{"id":4,`, out)
}
