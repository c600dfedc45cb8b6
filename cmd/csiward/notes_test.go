//go:build long || rust

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// notesBlock returns the first block of code in this language on the page about notes.
func notesBlock(t *testing.T, language string) string {
	t.Helper()
	_, rest, _ := strings.Cut(readText(t, "../../docs/notes.md"), "```"+language+"\n")
	block, _, _ := strings.Cut(rest, "```")
	return block
}

// newPolicyPasses makes a new policy with this source file, and runs the cases.
func (d workstation) newPolicyPasses(t *testing.T, language, file, source, cases string, flags ...string) {
	t.Helper()
	d = d.in(t.TempDir())
	d.policy(t, "new", "strikes", "--lang", language)
	for name, text := range map[string]string{file: source, "cases.yaml": cases} {
		if err := os.WriteFile(filepath.Join(d.dir, "strikes", name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	d.passes(t, "strikes", filepath.Join(d.dir, "strikes", "cases.yaml"), flags...)
}

func (d workstation) goModule(t *testing.T, methods, cases string) {
	t.Helper()
	d.newPolicyPasses(t, "go", "main.go", `package main

import (
	"time"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

type strikes struct{}

func init() { module.Register(func() policy.Policy { return strikes{} }) }

func main() { module.Serve() }

`+methods, cases, "--exec")
}

func testNotes(t *testing.T, d workstation) {
	t.Run("the page on notes", func(t *testing.T) { d.goModule(t, notesBlock(t, "go"), notesBlock(t, "yaml")) })
	t.Run("each case gets a fresh module", func(t *testing.T) {
		d.goModule(t, `var calls time.Duration

func (strikes) Configure(*policy.Setup) *policy.Manifest {
	return &policy.Manifest{Hooks: []*policy.Hook{{Methods: []string{policy.DeleteVolume}, Before: true}}}
}

func (strikes) Decide(*policy.Event) *policy.Decision {
	calls++
	return policy.Report(calls.String())
}
`, `call: DeleteVolume
cases:
  - name: first
    expect: {reason: 1ns}
  - name: second
    expect: {reason: 1ns}
`)
	})
}
