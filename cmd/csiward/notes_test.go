//go:build long || rust

package main

import (
	"os"
	"path/filepath"
	"testing"
)

// strikesInGo refuses a volume for an hour after its third failed publish in a row.
const strikesInGo = `func (strikes) Configure(*policy.Setup) *policy.Manifest {
	return &policy.Manifest{Name: "strikes", Hooks: []*policy.Hook{{
		Methods: []string{policy.NodePublishVolume}, Before: true, AfterSuccess: true, AfterFailure: true,
		Facts:   []policy.Fact{policy.Fact_NOTES},
	}}}
}

func (strikes) Decide(e *policy.Event) *policy.Decision {
	failures := e.VolumeNote("failures").GetNumber()
	switch {
	case e.Phase == policy.Phase_BEFORE && failures >= 3:
		return policy.Reject(policy.Code_UNAVAILABLE, "it failed three times; csiward release lets it try again")
	case e.Phase == policy.Phase_BEFORE:
		return nil
	case e.Outcome.Code == policy.Code_OK:
		return policy.Remember(policy.ClearNote("failures"))
	default:
		return policy.Remember(&policy.NoteChange{Key: "failures", Number: failures + 1, KeepMs: time.Hour.Milliseconds()})
	}
}
`

const strikesCases = `call: NodePublishVolume
cases:
  - name: refuses a volume for an hour after three failures
    calls:
      - {answers: [Internal], times: 3}
      - {after: 59m, expect: {requests: [], code: Unavailable, notes: [{key: failures, number: 3}]}}
      - {after: 1m, expect: {code: OK}}
  - name: forgets the failures at a success
    facts: {notes: [{key: failures, number: 2}]}
    expect: {code: OK, notes: []}
`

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
	t.Run("notes", func(t *testing.T) { d.goModule(t, strikesInGo, strikesCases) })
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
