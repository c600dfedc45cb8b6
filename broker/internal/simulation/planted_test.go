//go:build planted

package simulation

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// plant is a bug. It replaces old, which must occur once in file, with new, in
// which BUG is true only in the run for this bug. So all share one build, and
// the source tree is never changed.
type plant struct{ rule, bug, file, old, new string }

func plants() []plant {
	return []plant{
		{"G2", "an unpublish takes no turn", "operation/order.go",
			"if len(claims) == 0 {", "if len(claims) == 0 || BUG && o.Method.Name == policy.NodeUnpublishVolume {"},
		{"G2", "a call in doubt moves to another instance", "operation/state.go",
			"\treturn route\n", "\tif BUG {\nroute.Doubts = nil\n}\nreturn route\n"},
		{"G3", "a final error passes in doubt", "guard/codes.go", "case inDoubt:", "case inDoubt && !BUG:"},
		{"G3", "a policy makes an error final", "guard/codes.go", "case !s.final(from) && s.final(to):", "case !s.final(from) && s.final(to) && !BUG:"},
		{"G4", "an undo runs in doubt", "guard/undo.go", "case s.InDoubt:", "case s.InDoubt && !BUG:"},
		{"G4", "a retry runs over a leftover", "guard/undo.go", "if history == policy.History_FIRST && Leftover(s) {", "if history == policy.History_FIRST && Leftover(s) && !BUG {"},
		{"G5", "a teardown is OK over a mount", "guard/success.go", "case s.Place.Mounted:", "case s.Place.Mounted && !BUG:"},
		{"G5", "a detach is OK without the grant", "guard/success.go", "if !grants.Has(policy.Grant_SUCCEED) {", "if !grants.Has(policy.Grant_SUCCEED) && !BUG {"},
		{"G6", "rw can be added", "guard/edits.go", "case slices.ContainsFunc(words, loosens):", "case slices.ContainsFunc(words, loosens) && !BUG:"},
		{"G6", "a restart forgets the pins", "journal/record.go", "if r.Boot != boot &&", "if BUG {\nr.Pins = Pins{}\n}\nif r.Boot != boot &&"},
		{"G7", "a node ID changes without the grant", "guard/edits.go", "case !grants.Has(policy.Grant_NODE_ID):", "case !grants.Has(policy.Grant_NODE_ID) && !BUG:"},
		{"G7", "an alias loses the node ID", "call/edit.go",
			"protoreflect.ValueOfString(e.NodeId)", `protoreflect.ValueOfString(map[bool]string{false: e.NodeId}[BUG])`},
		{"G10", "nothing waits for the disk", "journal/journal.go", "if c.batch == nil {", "if c.batch == nil || BUG {"},
		{"G10", "a clean shutdown keeps first intents", "journal/journal.go", "if r.Intent.First {", "if r.Intent.First && !BUG {"},
		{liveMount, "no record counts as proof of first", "guard/undo.go", "case OpenFirst(s):", "case OpenFirst(s) || BUG && s.Place.Evidence:"},
		{liveness, "a failed operation keeps its turn", "operation/operation.go", "if o.turn != nil {", "if o.turn != nil && (result.OK() || !BUG) {"},
	}
}

func TestPlantedBugsAreCaught(t *testing.T) {
	binary := buildPlanted(t)
	simulate := func(bug int, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), binary, append(args, "-test.run=Histories", "-rapid.shrinktime=0s")...)
		cmd.Env = append(os.Environ(), fmt.Sprint("PLANTED_BUG=", bug))
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := simulate(-1, "-rapid.checks=100"); err != nil {
		t.Fatalf("with no bug switched on: %v\n%s", err, out)
	}
	for i, p := range plants() {
		t.Run(p.rule+" "+p.bug, func(t *testing.T) {
			out, err := simulate(i, "-rule="+p.rule)
			_, caught, _ := strings.Cut(out, p.rule+" is broken at ")
			if err == nil || caught == "" {
				t.Fatalf("the checker misses it: %v\n%s", err, out)
			}
			_, summary, _ := strings.Cut(out, "[rapid] ")
			summary, _, _ = strings.Cut(summary, "\n")
			why, _, _ := strings.Cut(caught, "\n")
			t.Logf("%s; %s", summary, why)
		})
	}
}

// buildPlanted builds the simulation over a core that has all the bugs, each behind its switch.
func buildPlanted(t *testing.T) (binary string) {
	sources := map[string]string{}
	for i, p := range plants() {
		path, err := filepath.Abs(filepath.Join("..", p.file))
		if err != nil {
			t.Fatal(err)
		}
		if sources[path] == "" {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			sources[path] = string(text)
		}
		if n := strings.Count(sources[path], p.old); n != 1 {
			t.Fatalf("%s has %q %d times, not once; plant %q anew", p.file, p.old, n, p.bug)
		}
		sources[path] = strings.Replace(sources[path], p.old, strings.ReplaceAll(p.new, "BUG", fmt.Sprintf(`(planted == "%d")`, i)), 1)
		sources[filepath.Join(filepath.Dir(path), "planted.go")] = "package " + filepath.Dir(p.file) + `; import "os"; var planted = os.Getenv("PLANTED_BUG")`
	}

	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, text := range sources {
		overlay.Replace[path] = write(fmt.Sprint(len(overlay.Replace), ".go"), []byte(text))
	}
	encoded, err := json.Marshal(overlay)
	if err != nil {
		t.Fatal(err)
	}
	binary = filepath.Join(dir, "planted.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", write("overlay.json", encoded), "-o", binary, ".")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building with the planted bugs: %v\n%s", err, out)
	}
	return binary
}
