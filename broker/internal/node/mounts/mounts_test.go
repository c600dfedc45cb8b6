package mounts

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const inNamespace = "CSIWARD_TEST_IN_NAMESPACE"

// TestMain runs the tests in a mount namespace of their own.
func TestMain(m *testing.M) {
	if os.Getenv(inNamespace) != "" {
		os.Exit(m.Run())
	}
	child := exec.Command("/proc/self/exe", os.Args[1:]...)
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), inNamespace+"=1"), os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		child.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER
		child.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		child.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	var exit *exec.ExitError
	if err := child.Run(); errors.As(err, &exit) {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "no mount namespace:", err)
		os.Exit(m.Run())
	}
}

// dir is a shared tmpfs, as kubelet's directory is a shared mount.
type dir struct {
	*testing.T
	root  string
	table *Table
}

func newDir(t *testing.T) dir {
	if os.Getenv(inNamespace) == "" {
		if os.Getenv("CI") != "" {
			t.Fatal("this test needs root or user namespaces")
		}
		t.Skip("this test needs root or user namespaces")
	}
	d := dir{T: t, root: t.TempDir()}
	d.tmpfs("")
	d.must(unix.Mount("", d.root, "", unix.MS_SHARED, ""))
	t.Cleanup(func() { d.must(unix.Unmount(d.root, unix.MNT_DETACH)) })
	d.table = Open(slog.New(slog.DiscardHandler))
	t.Cleanup(d.table.Close)
	d.refusedIfAsked()
	return d
}

func (d dir) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d dir) at(name string) string { return filepath.Join(d.root, name) }

func (d dir) mkdir(name string) string {
	d.must(os.MkdirAll(d.at(name), 0o700))
	return d.at(name)
}

func (d dir) tmpfs(name string) { d.must(unix.Mount("tmpfs", d.mkdir(name), "tmpfs", 0, "")) }

func (d dir) bind(from, to string) {
	d.must(unix.Mount(d.mkdir(from), d.mkdir(to), "", unix.MS_BIND, ""))
}

func describe(p PathState) string {
	switch {
	case p.NoParent:
		return "no parent"
	case p.Blind != Sighted:
		return [...]string{PrivateMount: "private", ParentUnseen: "not given"}[p.Blind]
	case !p.Evidence:
		return "no evidence"
	case p.Top != nil:
		return "mount " + filepath.Base(p.Top.Point)
	case p.Mounted:
		return "hidden mount"
	default:
		return [...]string{Filled: "filled", Empty: "empty", Absent: "absent"}[p.Content]
	}
}

func TestLook(t *testing.T) {
	for name, c := range map[string]struct {
		make       func(d dir)
		path, want string
	}{
		"nothing":          {func(dir) {}, "p/t", "absent"},
		"a directory":      {func(d dir) { d.mkdir("p/t") }, "p/t", "empty"},
		"a block target":   {func(d dir) { d.must(os.WriteFile(d.at("p/t"), nil, 0o600)) }, "p/t", "empty"},
		"files":            {func(d dir) { d.mkdir("p/t/x") }, "p/t", "filled"},
		"a mount":          {func(d dir) { d.tmpfs("p/t") }, "p/t/", "mount t"},
		"a mount below":    {func(d dir) { d.tmpfs("p/t/sub") }, "p/t", "mount sub"},
		"an empty source":  {func(d dir) { d.must(unix.Mount("", d.mkdir("p/t"), "tmpfs", 0, "")) }, "p/t", "mount t"},
		"a neighbour's":    {func(d dir) { d.tmpfs("p/t2"); d.tmpfs("p/t-") }, "p/t", "absent"},
		"escaped spaces":   {func(d dir) { d.tmpfs("p/a b\\c\n") }, "p/a b\\c\n", "mount a b\\c\n"},
		"unescaped ones":   {func(d dir) { d.tmpfs("p/a\u00a0b\r") }, "p/a\u00a0b\r", "mount a\u00a0b\r"},
		"a hidden mount":   {func(d dir) { d.tmpfs("p/t"); d.tmpfs("p") }, "p/t", "hidden mount"},
		"a linked parent":  {func(d dir) { d.tmpfs("p/t"); d.must(os.Symlink("p", d.at("l"))) }, "l/t", "mount t"},
		"a linked target":  {func(d dir) { d.tmpfs("m"); d.must(os.Symlink("../m", d.at("p/t"))) }, "p/t", "no evidence"},
		"a removed parent": {func(dir) {}, "gone/too/t", "no parent"},
		"dot-dot":          {func(dir) {}, "p/../p/t", "no evidence"},
		"a private mount": {func(d dir) {
			d.tmpfs("p")
			d.must(unix.Mount("", d.at("p"), "", unix.MS_PRIVATE, ""))
		}, "p/t", "private"},
		"a directory that the container lacks": {func(d dir) {
			d.tmpfs("p")
			d.must(unix.Mount("", d.at("p"), "", unix.MS_PRIVATE, ""))
		}, "p/kubelet/pods/t", "not given"},
		"a slave mount": {func(d dir) {
			d.bind("source", "p")
			d.must(unix.Mount("", d.at("p"), "", unix.MS_SLAVE, ""))
			d.tmpfs("source/t")
		}, "p/t", "mount t"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			d.table.Look(d.mkdir("p")) // so that a stale table would show
			c.make(d)
			if got := describe(d.table.Look(d.root + "/" + c.path)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestATableIsReadOnceForEachChange(t *testing.T) {
	d := newDir(t)
	d.table.Look(d.at("t"))
	first := d.table.current()
	if d.table.Look(d.at("t")); d.table.current() != first {
		t.Error("an unchanged table was read again")
	}
	d.tmpfs("t")
	d.must(unix.Mount("tmpfs", d.at("t"), "tmpfs", unix.MS_RDONLY, ""))
	if p := d.table.Look(d.at("t")); !slices.Contains(p.Top.Options, "ro") || p.Top.Device == p.ParentDevice {
		t.Errorf("the top of the stack is %+v", p.Top)
	}
}

func TestG4BoundElsewhere(t *testing.T) {
	for name, c := range map[string]struct {
		make func(d dir)
		want bool
	}{
		"a stage alone":              {func(d dir) { d.tmpfs("k/stage") }, false},
		"with a publish":             {func(d dir) { d.tmpfs("k/stage"); d.bind("k/stage", "target") }, true},
		"of a subdirectory":          {func(d dir) { d.tmpfs("k/stage"); d.bind("k/stage/sub", "target") }, true},
		"a bound host directory":     {func(d dir) { d.bind("data/a", "k/stage"); d.bind("data/ab", "other") }, false},
		"seen through a second path": {func(d dir) { d.bind("k", "again"); d.tmpfs("k/stage") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			c.make(d)
			if got := d.table.BoundElsewhere(d.table.Look(d.at("k/stage"))); got != c.want {
				t.Errorf("got %v", got)
			}
		})
	}
}
