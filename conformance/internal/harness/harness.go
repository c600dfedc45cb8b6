// Package harness runs the fault driver, the broker and pods as real processes in one directory.
// Whatever mounts must first enter a namespace (package namespace, or harnesstest in tests).
package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/internal/wait"
)

// Programs says what a rig runs.
type Programs struct {
	// Csiward is the path of the csiward binary.
	Csiward string
	// Self is a command that hands the arguments that follow it to RunRole.
	Self []string
}

// Role returns the command that runs a role.
func (p Programs) Role(name string, args ...string) []string {
	return slices.Concat(p.Self, []string{rolePrefix + name}, args)
}

// Build compiles csiward into dir and returns its path. The working directory must be in this module.
func Build(ctx context.Context, dir string) (string, error) {
	binary := filepath.Join(dir, "csiward")
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "github.com/csiward/csiward/cmd/csiward")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building csiward: %w\n%s", err, output)
	}
	return binary, nil
}

// Rig is one node with its storage backend. It is safe for concurrent use.
type Rig struct {
	// Backend is shared by all instances of the fault driver.
	Backend backend.Backend

	dir      string
	programs Programs

	mu        sync.Mutex
	processes []*Process
}

// New lays a rig out in dir, whose path must be short enough for sockets.
func New(programs Programs, dir string) (*Rig, error) {
	for _, sub := range []string{"csi", "control", "kubelet", "logs", "registry"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o750); err != nil {
			return nil, err
		}
	}
	store, err := backend.Open(filepath.Join(dir, "backend"))
	return &Rig{Backend: store, dir: dir, programs: programs}, err
}

// Path returns a path in the rig's directory. Sockets are in "csi", and volumes below "kubelet".
func (r *Rig) Path(elem ...string) string { return filepath.Join(r.dir, filepath.Join(elem...)) }

// Calls returns what all instances of the fault driver have received, dead ones included.
func (r *Rig) Calls() (calllog.Calls, error) { return calllog.Read(r.Backend.Dir()) }

// Logs returns the output of every process so far, for a report of failure.
func (r *Rig) Logs() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var logs []byte
	for _, p := range r.processes {
		logs = fmt.Appendf(logs, "--- %s\n%s", p.name, p.Output())
	}
	return string(logs)
}

// Close kills every process that still runs, and waits for it.
func (r *Rig) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.processes {
		p.Kill()
	}
}

// Wait polls until the condition is true, it fails, or ctx ends.
func Wait(ctx context.Context, what string, condition func() (bool, error)) error {
	var backoff wait.Backoff
	for {
		done, err := condition()
		if done && err == nil {
			return nil
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		time.Sleep(backoff.Next(2*time.Millisecond, 100*time.Millisecond))
	}
}

// Reach returns an error unless the socket accepts a connection.
func Reach(ctx context.Context, socket string) error {
	conn, err := dial(ctx, socket)
	if err != nil {
		return err
	}
	return conn.Close()
}

func dial(ctx context.Context, socket string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", socket)
}
