//go:build promtool

package telemetry_test

import (
	"os/exec"
	"strings"
	"testing"
)

// TestPromtool needs promtool on PATH.
func TestPromtool(t *testing.T) {
	for _, command := range []string{"check rules alerts.yaml", "test rules alerts_test.yaml", "check metrics"} {
		cmd := exec.CommandContext(t.Context(), "promtool", strings.Fields(command)...)
		cmd.Dir, cmd.Stdin = "../../../../deploy", strings.NewReader(exercised(t))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", command, err, out)
		}
	}
}
