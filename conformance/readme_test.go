//go:build long

package conformance_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/csiward/csiward/policies"
)

// block is a fenced block of the README, with the output that is shown right below it.
type block struct{ info, text, shown string }

func readme(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../README.md")
	must(t, err)
	return string(page)
}

// blocksUnder returns the blocks between a heading and the next one.
func blocksUnder(t *testing.T, heading string) []block {
	t.Helper()
	_, section, _ := strings.Cut(readme(t), heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var blocks []block
	for _, found := range regexp.MustCompile("(?ms)^```(.*?)\n(.*?)^```$").FindAllStringSubmatch(section, -1) {
		if found[1] == "text" {
			blocks[len(blocks)-1].shown = found[2]
		} else {
			blocks = append(blocks, block{info: found[1], text: found[2]})
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("the README has no block under %q", heading)
	}
	return blocks
}

// wantShown compares output with the README's, in which … stands for any lines, or for any text within a line.
// Durations may differ, and so may the spaces that align columns.
func wantShown(t *testing.T, got, shown string) {
	t.Helper()
	even := func(text string) string {
		text = regexp.MustCompile(`\b[0-9.]+[mµ]?s\b`).ReplaceAllString(text, "TIME")
		return regexp.MustCompile(` +`).ReplaceAllString("\n"+text, " ")
	}
	pattern := strings.NewReplacer("\n…\n", `\n(.*\n)*`, "…", ".*").Replace(regexp.QuoteMeta(even(shown)))
	if !regexp.MustCompile("^" + pattern + "$").MatchString(even(got)) {
		t.Errorf("the output is:\n%s\nThe README shows:\n%s", got, shown)
	}
}

// shell returns a command for a script. If the script is cut short, what it has started ends with it.
func shell(t *testing.T, dir string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", args...)
	cmd.Dir, cmd.WaitDelay = dir, 10*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	t.Cleanup(func() {
		if t.Failed() && cmd.Process != nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		}
	})
	return cmd
}

// The whole demo is played by TestScenarios, so this plays the scenarios that the README shows.
func TestTheREADMEShowsTheDemosOutput(t *testing.T) {
	first := blocksUnder(t, "# csiward")[0]
	if !strings.HasPrefix(first.text, "go run ./cmd/csiward demo ") {
		t.Fatalf("the README opens with:\n%s", first.text)
	}
	var scenarios []string
	for _, row := range regexp.MustCompile(`(?m)^  (\S+)`).FindAllStringSubmatch(first.shown, -1) {
		scenarios = append(scenarios, row[1])
	}
	output, err := demoCommand(t, scenarios...).CombinedOutput()
	must(t, err)
	wantShown(t, string(output), first.shown)
}

// All blocks go to one shell, as a reader would paste them.
func TestTheREADMELeadsToACallAndItsExplanation(t *testing.T) {
	const endOfBlock = "--- end of block\n"
	suite.Csiward(t) // so that a change to the sources drops a cached result
	blocks := blocksUnder(t, "## Make a call of your own")
	var script strings.Builder
	for _, b := range blocks {
		if _, file, isFile := strings.Cut(b.info, " file="); isFile {
			b.text = fmt.Sprintf("cat >%s <<'EOF'\n%sEOF\n", file, b.text)
		}
		fmt.Fprintf(&script, "%sprintf %%s '%s'\n", b.text, endOfBlock)
	}
	script.WriteString(`printf %s "$try"`)

	output, err := shell(t, "..", "-c", script.String()).CombinedOutput()
	outputs := strings.Split(string(output), endOfBlock)
	if err != nil || len(outputs) != len(blocks)+1 {
		t.Fatalf("the shell ended with %v and printed:\n%s", err, output)
	}
	for i, b := range blocks {
		wantShown(t, outputs[i], b.shown)
	}
	if dir := outputs[len(blocks)]; !os.IsNotExist(os.Remove(dir)) {
		t.Errorf("the steps leave %q behind", dir)
	}
}

func TestTheREADMEBuildsAndTestsAModule(t *testing.T) {
	cmd := shell(t, t.TempDir(), "-ec", blocksUnder(t, "## Extend it with WebAssembly")[0].text)
	cmd.Env = append(cmd.Environ(), "PATH="+filepath.Dir(suite.Csiward(t))+":"+os.Getenv("PATH"))
	output, err := cmd.CombinedOutput()
	if err != nil || !regexp.MustCompile(`\(wasm\): [1-9]\d* passed, 0 failed`).Match(output) {
		t.Errorf("the shell ended with %v and printed:\n%s", err, output)
	}
}

func TestTheREADMECountsPoliciesAndProfiles(t *testing.T) {
	files, err := filepath.Glob("../policies/profiles/*.yaml")
	must(t, err)
	var drivers, ran int
	for _, file := range files {
		profile, err := os.ReadFile(file)
		must(t, err)
		drivers += strings.Count(string(profile), "\ndrivers:")
		ran += strings.Count(string(profile), "\nran:")
	}
	page := strings.Join(strings.Fields(readme(t)), " ")
	for _, claim := range []string{
		fmt.Sprintf("[%d built-in policies]", len(policies.Names())),
		fmt.Sprintf("[%d public drivers]", drivers),
		fmt.Sprintf("Only %d of the %d profiles have met their real driver", ran, drivers),
		fmt.Sprintf("wrote all %d from", drivers),
	} {
		if !strings.Contains(page, claim) {
			t.Errorf("the README does not say %q", claim)
		}
	}
}
