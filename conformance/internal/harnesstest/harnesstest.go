// Package harnesstest runs a package's tests in a mount namespace and gives them rigs:
//
//	var suite harnesstest.Suite
//
//	func TestMain(m *testing.M) { os.Exit(suite.Main(m)) }
package harnesstest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/cgroup"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/namespace"
)

// shownLogBytes is how much of the end of its logs a failed test shows.
const shownLogBytes = 256 << 10

// Suite is what the tests of one package share.
type Suite struct {
	dir        string
	impossible error

	build    sync.Once
	csiward  string
	buildErr error
}

// Main plays a role if it is asked to, and otherwise runs the tests in a namespace. It returns the exit code.
func (s *Suite) Main(m *testing.M) int {
	ctx := context.Background()
	if role, args := harness.RoleOf(os.Args[1:]); role != "" {
		return exitCode(harness.RunRole(ctx, role, args, os.Stdout, os.Stderr))
	}
	if namespace.Inside() {
		s.dir, s.impossible = namespace.Enter()
		return m.Run()
	}
	err := namespace.Rerun(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if errors.Is(err, namespace.ErrImpossible) {
		s.impossible = err
		return m.Run()
	}
	return exitCode(err)
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		return exit.ExitCode()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// Skip skips a test that this machine cannot run, or fails it when CI is true.
func Skip(tb testing.TB, reason string) {
	tb.Helper()
	if strings.EqualFold(os.Getenv("CI"), "true") {
		tb.Fatalf("no test may skip in CI: %s", reason)
	}
	tb.Skip(reason)
}

// Cgroup returns a group that is removed with the test. Call it before the rig is made, so that it outlasts the rig's processes.
func Cgroup(tb testing.TB, controller string) *cgroup.Group {
	tb.Helper()
	group, err := cgroup.New(controller)
	if err != nil {
		Skip(tb, err.Error())
	}
	tb.Cleanup(func() {
		if err := group.Remove(); err != nil {
			tb.Error(err)
		}
	})
	return group
}

// KernelRedirects reports whether this is Linux 6.7 or later, which has the hook that adoption needs.
func KernelRedirects(tb testing.TB) bool {
	tb.Helper()
	release, readErr := os.ReadFile("/proc/sys/kernel/osrelease")
	var major, minor int
	if _, err := fmt.Sscanf(string(release), "%d.%d", &major, &minor); err != nil {
		tb.Fatal(errors.Join(readErr, err))
	}
	return major > 6 || major == 6 && minor >= 7
}

// Dir returns a new directory on a shared mount. It lasts as long as the namespace.
func (s *Suite) Dir(tb testing.TB) string {
	tb.Helper()
	if s.impossible != nil {
		Skip(tb, s.impossible.Error())
	}
	dir, err := os.MkdirTemp(s.dir, "") //nolint:usetesting // it must be on the shared mount
	if err != nil {
		tb.Fatal(err)
	}
	return dir
}

// Csiward returns the path of the csiward binary, which is built on first use. Where there is no compiler, CSIWARD_BINARY names one.
func (s *Suite) Csiward(tb testing.TB) string {
	tb.Helper()
	if built := os.Getenv("CSIWARD_BINARY"); built != "" {
		return built
	}
	dir := s.Dir(tb)
	s.build.Do(func() {
		if s.buildErr = openSources(); s.buildErr == nil {
			s.csiward, s.buildErr = harness.Build(context.Background(), dir)
		}
	})
	if s.buildErr != nil {
		tb.Fatal(s.buildErr)
	}
	return s.csiward
}

// openSources makes `go test` drop a cached result when the binary's sources change.
// It watches the directories that a test opens, but not what the test's children read.
func openSources() error {
	modFile, err := exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("finding the module: %w", err)
	}
	for _, folder := range []string{"cmd", "broker", "policies", "plugins", "conformance"} {
		root := filepath.Join(filepath.Dir(string(modFile)), folder)
		if err := filepath.WalkDir(root, func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			return err
		}
	}
	return nil
}

// Rig returns a rig that is closed with the test, and whose logs are shown if the test fails.
func (s *Suite) Rig(tb testing.TB) *harness.Rig {
	tb.Helper()
	return s.rig(tb, s.Csiward(tb))
}

// PlainRig is Rig in a directory of the test's choice, for a test that starts many drivers. They
// run from the csiward binary, as the demo's do, and so are never slowed by the race detector.
func (s *Suite) PlainRig(tb testing.TB, dir string) *harness.Rig {
	tb.Helper()
	csiward := s.Csiward(tb)
	return newRig(tb, harness.Programs{Csiward: csiward, Self: []string{csiward, "demo"}}, dir)
}

// DriverRig is Rig for a test that starts no broker, and so need not wait for its build.
func (s *Suite) DriverRig(tb testing.TB) *harness.Rig {
	tb.Helper()
	return s.rig(tb, "")
}

// LoneRig is Rig on a tmpfs of its own, whose processes see no mount of another such rig. Each needs a propagation.
func (s *Suite) LoneRig(tb testing.TB) *harness.Rig {
	tb.Helper()
	dir := s.Dir(tb)
	if err := unix.Mount("node", dir, "tmpfs", 0, ""); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }) // else it ends with the namespace
	return newRig(tb, programs(tb, s.Csiward(tb)).Alone(dir), dir)
}

func (s *Suite) rig(tb testing.TB, csiward string) *harness.Rig {
	tb.Helper()
	return newRig(tb, programs(tb, csiward), s.Dir(tb))
}

func programs(tb testing.TB, csiward string) harness.Programs {
	tb.Helper()
	self, err := os.Executable()
	if err != nil {
		tb.Fatal(err)
	}
	return harness.Programs{Csiward: csiward, Self: []string{self}}
}

func newRig(tb testing.TB, programs harness.Programs, dir string) *harness.Rig {
	tb.Helper()
	rig, err := harness.New(programs, dir)
	if err != nil {
		tb.Fatal(err)
	}
	// A test's first TempDir fixes when all of them are removed. That must be after the processes that write to them have ended.
	tb.TempDir()
	tb.Cleanup(func() {
		rig.Close()
		logs := rig.Logs()
		if strings.Contains(logs, "WARNING: DATA RACE") {
			tb.Error("a process of the rig met a data race")
		}
		if tb.Failed() {
			tb.Log(logs[max(0, len(logs)-shownLogBytes):])
		}
	})
	return rig
}
