package main

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/pipelines/examples/internal/sandboxtest"
)

func TestEachHandlerContinuesItsProducersTrace(t *testing.T) {
	out := sandboxtest.Output(t, run)
	lines := regexp.MustCompile(`trace (\w{32})  traceparent 00-(\w{32})-`).FindAllStringSubmatch(out, -1)
	assert.Len(t, lines, 5, out)
	for _, ids := range lines {
		assert.Equal(t, ids[2], ids[1])
	}
}
