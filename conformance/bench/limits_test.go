//go:build long && guest

package main

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/must"
)

// The guest has cgroup v2, and skips the rounds that these rows wait for.
func TestTheRowsWithin64MiLoseNoPodAndNoProcess(t *testing.T) {
	var out strings.Builder
	script(t, func() {
		opts := must.Get(parse([]string{"--csiward", suite.Csiward(t), "--peers=", "--only=probes,watch"}, io.Discard))
		measure(t.Context(), opts, suite.Dir(t), &out)
	})
	t.Log(&out)
	const within = ` +processes killed +0\.00 .*\n +MiB at the peak, with cached files +[1-6]\d\.`
	for _, rows := range []string{`pods that did not start +0\.00 .*\n` + within, `50 hung .*\n` + within} {
		if !regexp.MustCompile(rows).MatchString(out.String()) {
			t.Errorf("nothing matches %q", rows)
		}
	}
}
