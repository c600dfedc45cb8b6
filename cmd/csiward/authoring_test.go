//go:build long || rust

package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
)

// workstation is an author's machine: an installed csiward, and an empty folder
// outside the checkout in which no Go module can be fetched.
type workstation struct {
	csiward, dir string
	env          []string
}

// install builds the real binary: the test's own would compile Wasm under the race detector.
func install(t *testing.T) workstation {
	t.Helper()
	bin := t.TempDir()
	d := workstation{csiward: filepath.Join(bin, "csiward"), dir: "."}
	d.must(t, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", d.csiward, ".")
	d.env = []string{
		"GOCACHE=" + strings.TrimSpace(d.must(t, "go", "env", "GOCACHE")), "XDG_CACHE_HOME=" + t.TempDir(),
		"GOPROXY=off", "GOFLAGS=", "CSIWARD=", "PATH=" + bin + ":" + os.Getenv("PATH"),
	}
	return d
}

func (d workstation) in(dir string, env ...string) workstation {
	d.dir, d.env = dir, slices.Concat(d.env, env)
	return d
}

func (d workstation) run(t *testing.T, name string, args ...string) (output string, ok bool) {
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

func (d workstation) must(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, ok := d.run(t, name, args...)
	if !ok {
		t.Fatalf("%s %q failed:\n%s", name, args, output)
	}
	return output
}

func (d workstation) policy(t *testing.T, args ...string) string {
	t.Helper()
	return d.must(t, d.csiward, append([]string{"policy"}, args...)...)
}

// passes builds the policy in dir, and runs the cases. It returns the module.
func (d workstation) passes(t *testing.T, dir, cases string, flags ...string) string {
	t.Helper()
	module := filepath.Join(t.TempDir(), "module")
	d.policy(t, append([]string{"build", dir, "-o", module}, flags...)...)
	all := strings.Count(readText(t, cases), "\n  - name:")
	wantText(t, d.policy(t, "test", module, cases), fmt.Sprintf(": %d passed, 0 failed", all))
	return module
}

const examples = "../../plugins/examples/"

func TestAuthoring(t *testing.T) {
	d := install(t)
	for _, heading := range []string{"Rules", "Modules"} {
		t.Run("the tutorial on "+heading, func(t *testing.T) { followTutorial(t, d.in(t.TempDir()), heading) })
	}
	t.Run("a new Go policy", func(t *testing.T) { newGoPolicy(t, d.in(t.TempDir())) })
	testNotes(t, d)
	for name, flags := range map[string][]string{"allow-namespaces": nil, "protect-volumes": nil, "mount-flags": nil, "quota": nil, "list-backend": {"--exec"}} {
		t.Run("the example "+name, func(t *testing.T) {
			readText(t, examples+name+"/main.go") // so that a change drops a cached result
			d.passes(t, examples+name, examples+name+"/cases.yaml", flags...)
		})
	}
}

func newGoPolicy(t *testing.T, d workstation) {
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
	store := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer store.Close()
	pushed := d.must(t, "sh", "-ec", `csiward policy push policy.wasm "$0/team/patient" 2>entry.yaml`, store.Listener.Addr().String())
	wantText(t, readText(t, filepath.Join(d.dir, "entry.yaml")), "- wasm: "+pushed+"  covers: [NodePublishVolume]\n")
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
	goTestFails := func(d workstation, parts ...string) {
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

// followTutorial does what each code block says, from this heading of the page to the next.
func followTutorial(t *testing.T, d workstation, heading string) {
	_, page, _ := strings.Cut(readText(t, "../../docs/writing-policies.md"), "\n## "+heading+"\n")
	page, _, _ = strings.Cut(page, "\n##")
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
func typeCommands(t *testing.T, d workstation, session string) workstation {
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
