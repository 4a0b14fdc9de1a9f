package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/pipelines/examples/internal/sandboxtest"
)

func TestTheFileForwardsEveryOrder(t *testing.T) {
	out := sandboxtest.Output(t, run)
	assert.Regexp(t, `^(orders\.[01]  key=\w+  \{"id":\d,.*\n){5}$`, out)
}
