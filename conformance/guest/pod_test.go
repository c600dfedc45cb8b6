//go:build guest

package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/internal/wait"
)

// callDeadline is kubelet's.
const callDeadline = 2 * time.Minute

// pod runs on a node. Its methods return errors and end no test, so any one goroutine may call them.
type pod struct {
	caller.Pod
	n *node
	// mount is its container's own copy of the volume's mount, or nil.
	mount *os.File
}

func (n *node) pod(name string, volume caller.Volume) *pod {
	p := &pod{Pod: caller.Pod{Name: name, Volume: volume}, n: n}
	n.t.Cleanup(p.stop)
	return p
}

// start is a step: kubelet mounts the volume, the container starts, and it can use the volume, all within patience.
func (p *pod) start(patience time.Duration) error {
	ctx, cancel := context.WithTimeout(p.n.ctx, patience)
	defer cancel()
	began := time.Now()
	failed, err := repeat(ctx, func(ctx context.Context) error { return p.n.kubelet.Mount(ctx, p.Pod) })
	if err == nil {
		err = p.run(patience - time.Since(began))
	}
	return p.n.record(step{name: p.Name + " starts", err: err, failed: failed, took: time.Since(began), slack: lateTime})
}

func (p *pod) run(limit time.Duration) error {
	p.stop()
	fd, err := unix.OpenTree(unix.AT_FDCWD, p.n.kubelet.Target(p.Pod), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("the container cannot start: %w", err)
	}
	p.mount = os.NewFile(uintptr(fd), p.Name) //nolint:gosec // a descriptor is not negative
	if p.Volume.Block {
		return p.sh(limit, `test -b "$V" && dd if="$V" of=/dev/null bs=4k count=1 iflag=direct`)
	}
	var volume, disk unix.Statx_t
	err = cmp.Or(unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &volume), unix.Statx(unix.AT_FDCWD, p.n.Path(), 0, 0, &disk))
	switch {
	case err != nil:
		return fmt.Errorf("the pod started on a broken mount: %w", err)
	case volume.Dev_major == disk.Dev_major && volume.Dev_minor == disk.Dev_minor:
		return errors.New("the pod started on the node's disk")
	case p.Readonly || p.Volume.Mode == caller.ReadOnlyMany:
		return p.sh(limit, `ls "$V/"`)
	}
	return p.write(limit)
}

// write returns once a file of the pod's has reached the storage.
func (p *pod) write(limit time.Duration) error {
	return p.sh(limit, `exec dd if=/dev/zero of="$V/$POD" bs=4k count=1 conv=fsync status=none`)
}

// sh runs a script in the container, with the volume at $V. At the limit it kills the script, and does not wait for one that the kernel keeps.
func (p *pod) sh(limit time.Duration, script string) error {
	if p.mount == nil {
		return fmt.Errorf("%s does not run", p.Name)
	}
	ctx, cancel := context.WithTimeout(p.n.ctx, limit)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Env = append(os.Environ(), "V=/proc/self/fd/3", "POD="+p.n.name+"-"+p.Name)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{p.mount}, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	done := make(chan error, 1)
	go func() {
		output, err := cmd.CombinedOutput()
		if err != nil {
			err = fmt.Errorf("%s: %w: %s", script, err, output)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%s: %w", script, ctx.Err())
	}
}

func (p *pod) stop() {
	if p.mount != nil {
		_ = p.mount.Close() // the descriptor is gone either way
		p.mount = nil
	}
}

// end is a step: the container stops, and kubelet tears the volume down within patience.
func (p *pod) end(patience time.Duration) error {
	ctx, cancel := context.WithTimeout(p.n.ctx, patience)
	defer cancel()
	began := time.Now()
	p.stop()
	failed, err := repeat(ctx, func(ctx context.Context) error { return p.n.kubelet.Delete(ctx, p.Pod) })
	return p.n.record(step{name: p.Name + " ends", err: err, failed: failed, took: time.Since(began), slack: lateTime})
}

// repeat is kubelet's loop, with its deadline and its back-off.
func repeat(ctx context.Context, call func(context.Context) error) (failed int, err error) {
	for backoff := 500 * time.Millisecond; ; backoff = min(2*backoff, 122*time.Second) {
		attempt, cancel := context.WithTimeout(ctx, callDeadline)
		err = call(attempt)
		if cancel(); err == nil {
			return failed, nil
		}
		if failed++; wait.Sleep(ctx, backoff) != nil {
			return failed, err
		}
	}
}
