package conformance_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/csiward/csiward/conformance/internal/demo"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
	"github.com/csiward/csiward/conformance/internal/scenario"
)

var suite harnesstest.Suite

func TestMain(m *testing.M) { os.Exit(suite.Main(m)) }

// demoCommand runs the built binary away from the repository, and checks that it leaves no file or process.
func demoCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), suite.Csiward(t), append([]string{"demo"}, args...)...)
	cmd.Dir = t.TempDir()
	temp, err := os.MkdirTemp("/tmp", "demo") //nolint:usetesting // the demo passes over a long TMPDIR
	if err != nil {
		t.Fatal(err)
	}
	cmd.Env = append(os.Environ(), "TMPDIR="+temp)
	t.Cleanup(func() {
		for _, dir := range []string{temp, cmd.Dir} {
			if err := os.Remove(dir); err != nil {
				t.Errorf("the demo left files: %v", err)
			}
		}
		if left := processesIn(temp); len(left) > 0 {
			t.Errorf("the demo left processes: %q", left)
		}
	})
	return cmd
}

// processesIn returns the command lines that name a path below dir.
func processesIn(dir string) []string {
	var found []string
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is valid
	for _, path := range paths {
		if line, err := os.ReadFile(path); err == nil && bytes.Contains(line, []byte(dir+"/")) {
			found = append(found, string(line))
		}
	}
	return found
}

// The other scenarios are played by TestScenarios, in the long tier.
func TestTheBrokerCuresAHalfFinishedPublish(t *testing.T) { playScenario(t, "publish-fails-to-fill") }

// playScenario runs the demo for one scenario, which must show its harm without the broker and its cure with it.
func playScenario(t *testing.T, name string) {
	output, exit := demoCommand(t, "-o", "json", name).Output()
	var report demo.Report
	if err := json.Unmarshal(output, &report); err != nil || len(report.Scenarios) != 1 {
		t.Fatalf("the demo ended with %v and printed %q", exit, output)
	}
	result := report.Scenarios[0]
	if result.With.Verdict == scenario.Skipped {
		harnesstest.Skip(t, result.With.Text)
	}
	for side, outcome := range map[scenario.Side]scenario.Outcome{scenario.Without: result.Without, scenario.With: result.With} {
		if outcome.Verdict != side.Expected() {
			t.Errorf("%s the broker: got %s, want %s: %s\n%s", side, outcome.Verdict, side.Expected(), outcome.Text, outcome.Logs)
		} else if len(outcome.Text) > 26 || len(name) > 24 {
			t.Errorf("the name or %q does not fit its column", outcome.Text)
		}
	}
	if exit != nil {
		t.Errorf("the demo ended with %v", exit)
	}
}

func TestDemoInAUserNamespaceSaysWhatItSkips(t *testing.T) {
	cmd := demoCommand(t, "publish-fails-to-fill", "dirty-journal-ext4")
	// As any user but root the demo has no privilege, and must make a user namespace of its own.
	cmd.SysProcAttr = unprivileged(true)
	output, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		harnesstest.Skip(t, fmt.Sprint("needs user namespaces: ", err))
	}
	if err != nil || !bytes.Contains(output, []byte("1 cured, 0 failed, 1 skipped")) || !bytes.Contains(output, []byte("needs root")) {
		t.Errorf("got %v and:\n%s", err, output)
	}
	for line := range strings.Lines(string(output)) {
		if len(line) > 81 {
			t.Errorf("wider than a terminal: %q", line)
		}
	}
}

func TestDemoSaysWhyMountsAreImpossible(t *testing.T) {
	cmd := demoCommand(t, "outage")
	// A user with no mapping can make no further user namespace.
	cmd.SysProcAttr = unprivileged(false)
	output, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		harnesstest.Skip(t, fmt.Sprint("needs user namespaces: ", err))
	}
	if err == nil || !bytes.Contains(output, []byte("mounts are impossible here")) {
		t.Errorf("got %v and:\n%s", err, output)
	}
}

func unprivileged(mapped bool) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	if mapped {
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: 1000, HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

func TestInterruptedDemoLeavesNothing(t *testing.T) {
	cmd := demoCommand(t)
	temp := strings.TrimPrefix(cmd.Env[len(cmd.Env)-1], "TMPDIR=")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if err := harness.Wait(t.Context(), "a driver", func() (bool, error) { return len(processesIn(temp)) > 0, nil }); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if cmd.Wait() == nil {
		t.Error("an interrupted demo exited 0")
	}
}

func TestDemoFailsWhenNothingIsCured(t *testing.T) {
	var output bytes.Buffer
	suite.Dir(t) // skips where mounts are impossible
	programs := harness.Programs{Self: []string{"sh", "-c", `echo '{"verdict": "harm", "text": "both ways"}'`, "trial"}}
	err := demo.Main(t.Context(), programs, []string{"attach-blips"}, &output, &output)
	if err == nil || !strings.Contains(output.String(), "0 cured, 1 failed") {
		t.Errorf("got %v and:\n%s", err, &output)
	}
}

func TestDemoArguments(t *testing.T) {
	for args, want := range map[string]string{
		"--help":        "fuse-daemon-hung",
		"-o yaml":       "use text or json",
		"--fast":        "see csiward demo --help",
		"no-such-fault": `"no-such-fault"`,
	} {
		output, err := demoCommand(t, strings.Fields(args)...).CombinedOutput()
		if (err == nil) != (args == "--help") || !strings.Contains(string(output), want) {
			t.Errorf("%s: got %v and %q, want %q", args, err, output, want)
		}
	}
}
