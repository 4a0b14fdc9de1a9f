package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millrace/millrace/pipelines/examples/internal/sandboxtest"
)

func TestAMalformedOrderIsPoisonedAndItsKeyGoesOn(t *testing.T) {
	out := sandboxtest.Output(t, run)
	assert.Regexp(t, `(?s)order 1 of north.*order 5 of north`, out)
	assert.Regexp(t, `(?s)order 2 of south.*order 4 of south`, out)
	assert.Contains(t, out, `poisoned  {"id":3,"cents":"plenty"}: json: `)
}
