// Package namespace runs a program in a mount namespace of its own, so that its mounts
// never reach the machine and end with it. The parent calls Run, and the child Enter.
package namespace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrImpossible is wrapped by errors that mean this machine or user cannot mount at all.
var ErrImpossible = errors.New("mounts are impossible here")

const (
	// handoff holds the parent's namespace and the work directory, separated by a space.
	handoff = "CSIWARD_NAMESPACE"
	// maxTempDir leaves room below the work directory for sockets, whose paths end at 107 bytes.
	maxTempDir = 32
	stopGrace  = 15 * time.Second
)

// Run runs argv in a new mount namespace, inside a user namespace if it lacks the privilege,
// and waits for it. When ctx ends the child gets SIGTERM; if this process dies, SIGKILL.
func Run(ctx context.Context, argv []string, stdout, stderr io.Writer) (err error) {
	outer, err := current()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrImpossible, err)
	}
	dir, err := TempDir()
	if err != nil {
		return err
	}
	// Outside the namespace the directory stays empty.
	defer func() { err = errors.Join(err, os.Remove(dir)) }()

	// With Unshareflags, unlike Cloneflags, Go also makes every inherited mount private.
	plain := syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Setpgid: true, Pdeathsig: syscall.SIGKILL}
	for _, attr := range []*syscall.SysProcAttr{&plain, inUserNamespace(plain)} {
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Env = append(os.Environ(), handoff+"="+outer+" "+dir)
		cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = stdout, stderr, attr
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		cmd.WaitDelay = stopGrace
		if err = cmd.Start(); err == nil {
			return cmd.Wait()
		}
		if !refused(err) {
			return err
		}
	}
	return fmt.Errorf("%w: the kernel refuses a mount namespace, also inside a user namespace (%w); "+
		"run as root, in a privileged container, or allow unprivileged user namespaces", ErrImpossible, errors.Unwrap(err))
}

// Rerun is [Run] for this process's own executable.
func Rerun(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return Run(ctx, append([]string{self}, args...), stdout, stderr)
}

// TempDir makes a temporary directory whose path is short enough to hold sockets.
func TempDir() (string, error) {
	parent := os.TempDir()
	if len(parent) > maxTempDir || !strings.HasPrefix(parent, "/") {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "csiward-")
	if err != nil {
		return "", fmt.Errorf("making a work directory (set TMPDIR to a writable one): %w", err)
	}
	return dir, nil
}

func inUserNamespace(attr syscall.SysProcAttr) *syscall.SysProcAttr {
	attr.Cloneflags = syscall.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	return &attr
}

// refused covers a missing privilege, a security module, a limit of zero and a kernel built without namespaces.
func refused(err error) bool {
	return errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENOSPC) ||
		errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS)
}

// Inside reports whether Run started this process and Enter is yet to be called.
func Inside() bool { return os.Getenv(handoff) != "" }

// Enter returns the work directory: a new tmpfs that is a shared mount, as kubelet's directory
// is on a node. It mounts nothing unless Run started this process.
func Enter() (string, error) {
	outer, dir, _ := strings.Cut(os.Getenv(handoff), " ")
	inner, err := current()
	if err != nil {
		return "", err
	}
	if dir == "" || inner == outer {
		return "", errors.New("refusing to mount outside a namespace of this process's own")
	}
	if err := unix.Mount("csiward", dir, "tmpfs", 0, "mode=0700"); err != nil {
		return "", fmt.Errorf("%w: mounting a tmpfs: %w", ErrImpossible, err)
	}
	if err := unix.Mount("", dir, "", unix.MS_SHARED, ""); err != nil {
		return "", fmt.Errorf("%w: sharing a mount: %w", ErrImpossible, err)
	}
	return dir, os.Unsetenv(handoff)
}

func current() (string, error) { return os.Readlink("/proc/self/ns/mnt") }
