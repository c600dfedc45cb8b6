//go:build long

package conformance_test

import (
	"testing"

	"github.com/csiward/csiward/conformance/internal/scenario"
)

func TestScenarios(t *testing.T) {
	for _, s := range scenario.All() {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			playScenario(t, s.Name)
		})
	}
}
