//go:build long

package policies_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/csiward/csiward/plugins"
)

func TestAsWasm(t *testing.T) {
	checkModule(t, plugins.OpenWasm, build(t, []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared"))
}

func TestAsProcess(t *testing.T) {
	checkModule(t, plugins.OpenExec, build(t, []string{"CGO_ENABLED=0"}))
}

// build uses the flags of `csiward policy build`, so that the two share compiled packages.
func build(t *testing.T, env []string, flags ...string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "anybuiltin")
	args := slices.Concat([]string{"build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", out}, flags, []string{"./testdata/anybuiltin"})
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Env = append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return out
}

func checkModule(t *testing.T, open func(context.Context, string, plugins.Options) (plugins.Module, error), path string) {
	t.Helper()
	cache := t.TempDir()
	for _, g := range table() {
		chosen := g
		chosen.settings = strings.TrimSuffix(fmt.Sprintf(`"builtin": %q,%s`, g.use, g.settings), ",")
		m, err := open(t.Context(), path, plugins.Options{Config: chosen.config(), Timeout: time.Minute, CacheDir: cache})
		if err != nil {
			t.Fatal(err)
		}
		// Closed last, so that the groups can share the compiled code.
		t.Cleanup(func() {
			if err := m.Close(); err != nil {
				t.Error(err)
			}
		})
		t.Run(g.use, func(t *testing.T) { g.check(t, m) })
	}
}
