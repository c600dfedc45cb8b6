package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/policies"
)

// desk is an author's machine: an installed csiward, and an empty folder
// outside the checkout in which no Go module can be fetched.
type desk struct {
	csiward, dir string
	env          []string
}

// install builds the real binary: the test's own would compile Wasm under the race detector.
func install(t *testing.T) desk {
	t.Helper()
	bin := t.TempDir()
	d := desk{csiward: filepath.Join(bin, "csiward"), dir: "."}
	d.must(t, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", d.csiward, ".")
	d.env = []string{
		"GOCACHE=" + strings.TrimSpace(d.must(t, "go", "env", "GOCACHE")), "XDG_CACHE_HOME=" + t.TempDir(),
		"GOPROXY=off", "GOFLAGS=", "CSIWARD=", "PATH=" + bin + ":" + os.Getenv("PATH"),
	}
	return d
}

func (d desk) in(dir string, env ...string) desk {
	d.dir, d.env = dir, slices.Concat(d.env, env)
	return d
}

func (d desk) run(t *testing.T, name string, args ...string) (output string, ok bool) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = d.dir
	cmd.Env = append(cmd.Environ(), d.env...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(out), err == nil
}

func (d desk) must(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, ok := d.run(t, name, args...)
	if !ok {
		t.Fatalf("%s %q failed:\n%s", name, args, output)
	}
	return output
}

func (d desk) policy(t *testing.T, args ...string) string {
	t.Helper()
	return d.must(t, d.csiward, append([]string{"policy"}, args...)...)
}

// passes builds the policy in dir, and runs the cases. It returns the module.
func (d desk) passes(t *testing.T, dir, cases string, flags ...string) string {
	t.Helper()
	module := filepath.Join(t.TempDir(), "module")
	d.policy(t, append([]string{"build", dir, "-o", module}, flags...)...)
	all := strings.Count(readText(t, cases), "\n  - name:")
	wantText(t, d.policy(t, "test", module, cases), fmt.Sprintf(": %d passed, 0 failed", all))
	return module
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func writeText(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

const examples = "../../plugins/examples/"

func TestAuthoring(t *testing.T) {
	d := install(t)
	t.Run("the tutorial", func(t *testing.T) { followTutorial(t, d.in(t.TempDir())) })
	t.Run("a new Go policy", func(t *testing.T) { newGoPolicy(t, d.in(t.TempDir())) })
	for name, flags := range map[string][]string{"allow-namespaces": nil, "protect-volumes": nil, "mount-flags": nil, "list-backend": {"--exec"}} {
		t.Run("the example "+name, func(t *testing.T) {
			readText(t, examples+name+"/main.go") // so that a change drops a cached result
			d.passes(t, examples+name, examples+name+"/cases.yaml", flags...)
		})
	}
}

func newGoPolicy(t *testing.T, d desk) {
	// The commands that it prints must work as pasted. The name is the tutorial's, to share its build.
	_, next, _ := strings.Cut(d.policy(t, "new", "it's mine/patient"), "Next:\n")
	wantText(t, d.must(t, "sh", "-ec", next), "(wasm): 5 passed, 0 failed")

	d = d.in(filepath.Join(d.dir, "it's mine", "patient"))
	module := readText(t, filepath.Join(d.dir, "policy.wasm"))
	var described struct {
		Name, SHA256 string
		Size         int
	}
	if err := json.Unmarshal([]byte(d.policy(t, "inspect", "policy.wasm", "-o", "json")), &described); err != nil {
		t.Fatal(err)
	}
	if described.Name != "patient" || described.Size != len(module) || described.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(module))) {
		t.Errorf("a module of %d bytes is described as %+v", len(module), described)
	}
	d.policy(t, "build", ".", "--exec", "-o", "patient-plugin")
	wantText(t, d.policy(t, "test", "patient-plugin", "cases.yaml"), "(exec): 5 passed, 0 failed")

	// A panic names its line, and spoils no later case.
	source := readText(t, filepath.Join(d.dir, "main.go"))
	above, _, _ := strings.Cut(source, "return nil")
	broken := d.in(t.TempDir())
	broken.policy(t, "new", ".")
	writeText(t, filepath.Join(broken.dir, "main.go"), strings.Replace(source, "return nil", `panic("my words")`, 1))
	broken.policy(t, "build", ".", "--exec", "-o", "program")
	output, _ := broken.run(t, d.csiward, "policy", "test", "program", "cases.yaml")
	wantText(t, output, "FAIL  leaves raw block alone", "my words", fmt.Sprint("main.go:", strings.Count(above, "\n")+1), "4 passed, 1 failed")

	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "csiward"))
		return err == nil
	})
	offPath, cases := d.in(d.dir, "PATH="+strings.Join(path, ":")), filepath.Join(d.dir, "cases.yaml")
	writeText(t, cases, strings.Replace(readText(t, cases), "[noatime, nosuid]", "[nosuid]", 1))
	goTestFails := func(d desk, parts ...string) {
		t.Helper()
		output, ok := d.run(t, "go", "test", "-v")
		if wantText(t, output, parts...); ok {
			t.Errorf("go test passed:\n%s", output)
		}
	}
	goTestFails(offPath, "--- FAIL: TestCases/adds_the_flag", "+ got       mountFlags: [noatime, nosuid]", "--- PASS: TestCases/leaves_raw_block_alone")
	writeText(t, filepath.Join(d.dir, ".csiward-path"), "/gone")
	goTestFails(offPath, "put it on PATH, or set CSIWARD")
	writeText(t, cases, "cases: []\n")
	goTestFails(offPath.in(d.dir, "CSIWARD="+d.csiward), "cases.yaml:1", "has no cases")
}

var fenced = regexp.MustCompile("(?ms)^```(\\w+)(?: (file|append)=(\\S+))?\n(.*?)^```$")

// followTutorial does what each of its code blocks says.
func followTutorial(t *testing.T, d desk) {
	page := readText(t, "../../docs/tutorial.md")
	blocks := fenced.FindAllStringSubmatch(page, -1)
	if len(blocks) == 0 || 2*len(blocks) != strings.Count(page, "```") {
		t.Fatalf("only %d of the page's blocks can be read", len(blocks))
	}
	for _, block := range blocks {
		switch lang, verb, file, text := block[1], block[2], filepath.Join(d.dir, block[3]), block[4]; {
		case lang == "console":
			d = typeCommands(t, d, text)
		case lang == "diff":
			applyDiff(t, file, text)
		case verb == "file":
			writeText(t, file, text)
		case verb == "append":
			writeText(t, file, readText(t, file)+text)
		default:
			t.Fatalf("a block says neither file= nor append=:\n%s", text)
		}
	}
}

// typeCommands holds each command to the output below it, in which … stands for any text.
func typeCommands(t *testing.T, d desk, session string) desk {
	t.Helper()
	for _, step := range regexp.MustCompile(`(?m)^\$ `).Split(session, -1)[1:] {
		command, want, _ := strings.Cut(step, "\n")
		if dir, ok := strings.CutPrefix(command, "cd "); ok {
			d = d.in(filepath.Join(d.dir, dir))
			continue
		}
		pattern := strings.NewReplacer("\n…\n", "\n(?s:.*)", "…", ".*").Replace(regexp.QuoteMeta("\n" + want))
		got, ok := d.run(t, "sh", "-c", command)
		if !regexp.MustCompile("^"+pattern+"$").MatchString("\n"+got) || ok == strings.Contains(want, "FAIL") {
			t.Fatalf("$ %s\nsucceeded: %t, and printed:\n%s\nThe tutorial has:\n%s", command, ok, got, want)
		}
	}
	return d
}

func applyDiff(t *testing.T, file, diff string) {
	t.Helper()
	var before, after string
	for line := range strings.Lines(diff) {
		if line[0] != '+' {
			before += line[1:]
		}
		if line[0] != '-' {
			after += line[1:]
		}
	}
	text := readText(t, file)
	if strings.Count(text, before) != 1 {
		t.Fatalf("%s does not hold this once:\n%s", file, before)
	}
	writeText(t, file, strings.Replace(text, before, after, 1))
}

func runPolicy(t *testing.T, args ...string) (output string, code int) {
	t.Helper()
	var out strings.Builder
	code = run(t.Context(), append([]string{"policy"}, args...), &out, &out)
	return out.String(), code
}

func TestEveryBuiltinPassesItsCases(t *testing.T) {
	for _, name := range policies.Names() {
		if output, code := runPolicy(t, "test", name, "../../policies/"+name+"/cases.yaml"); code != 0 {
			t.Error(output)
		}
	}
}

func TestTheCasesPagesExamplePasses(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cases.yaml")
	writeText(t, file, fenced.FindStringSubmatch(readText(t, "../../docs/cases.md"))[4])
	output, _ := runPolicy(t, "test", "rollback", file, "-v")
	wantText(t, output, "the driver gets NodeUnpublishVolume (undo) and answers OK", "1 passed, 0 failed")
}

func TestPolicyListAndInspect(t *testing.T) {
	output, _ := runPolicy(t, "list")
	for _, name := range policies.Names() {
		wantText(t, "\n"+output, "\n"+name+": ")
	}
	wantText(t, strings.Join(strings.Fields(output), " "), "attempts int 3 ", "rules[].to code - ", "onFailure keep|succeed keep ")

	output, _ = runPolicy(t, "list", "-o", "json")
	var listed struct{ Policies []struct{ Name string } }
	if err := json.Unmarshal([]byte(output), &listed); err != nil || len(listed.Policies) != len(policies.Names()) || strings.Contains(output, "null") {
		t.Errorf("%v in:\n%s", err, output)
	}

	output, _ = runPolicy(t, "inspect", "nodeid", "--settings", "gone: {message: no such machine}")
	wantText(t, strings.Join(strings.Fields(output), " "), "Version: that of csiward", "built-in, ABI 1", "Grants: nodeId, succeed",
		"ControllerUnpublishVolume after-failure ATTACHMENTS, REPORTED_ATTACHMENT")
	output, _ = runPolicy(t, "inspect", "retry", "--settings", "atempts: 2")
	wantText(t, output, `atempts: unknown setting "atempts"; did you mean "attempts"?`, "every TEARDOWN call")
}

func TestPolicyCommandsRefuseWithTheFix(t *testing.T) {
	const cases = "../../policies/retry/cases.yaml"
	disguised := filepath.Join(t.TempDir(), "script.wasm")
	if err := os.WriteFile(disguised, []byte("#!/bin/sh\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	for command, want := range map[string]string{
		"tset":                                   `unknown command "tset"`,
		"new":                                    "usage: csiward policy new DIR",
		"new " + t.TempDir() + " --lang zig":     "use go or rust",
		"build .":                                "-o is missing",
		"test retyr " + cases:                    `did you mean "retry"?`,
		"test . " + cases:                        "csiward policy build . -o",
		"test " + cases + " retry":               "name the module first",
		"test gone.wasm " + cases:                "no such file",
		"test retry gone.yaml":                   "check the path",
		"test retry " + cases + " --run nothing": "no case in",
		"test retry " + cases + " --run (":       `put \ before`,
		"inspect main.go":                        "not a Wasm module",
		"inspect " + disguised:                   "not a Wasm module but a program",
		"inspect retry --settings [":             "not valid YAML",
	} {
		if output, code := runPolicy(t, strings.Fields(command)...); code != 1 || !strings.Contains(output, want) {
			t.Errorf("policy %s: exit %d, want 1 and %q in:\n%s", command, code, want, output)
		}
	}
}
