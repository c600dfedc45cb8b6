//go:build long

package broker_test

import (
	"fmt"
	"testing"
)

// An injected sidecar's root is read-only.
func TestAProgramStartsWhereOnlyTheStateDirectoryCanBeWritten(t *testing.T) {
	r := newRig(t, fmt.Sprintf("policies: [{exec: %q}]\n", plugin(t)))
	t.Setenv("TMPDIR", r.path("missing"))
	s, _ := r.serve()
	if broken := s.status().Drivers[0].Policies[0].Broken; broken != "" {
		t.Error(broken)
	}
}
