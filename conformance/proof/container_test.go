//go:build long

package proof

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// asPID1 runs the broker in a PID namespace of its own. The wrapper exits, with its code, once PID 1 can be reaped.
func asPID1(policies ...string) harness.BrokerSpec {
	return harness.BrokerSpec{
		Policies: policies,
		Wrapper:  []string{"/usr/bin/env", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--propagation=slave"},
	}
}

// servingPID returns the process that listens at the front, or 0.
func (n *node) servingPID() (pid int) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: n.Front()})
	if err != nil {
		return 0
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	n.must(err)
	n.must(raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		n.must(err)
		pid = int(peer.Pid)
	}))
	return pid
}

// pid1 returns the first process of the namespace that pid is in, as this one numbers it.
func (n *node) pid1(pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	n.must(err)
	if regexp.MustCompile(`(?m)^NSpid:.*\d\s+1$`).Match(status) {
		return pid
	}
	parent, err := strconv.Atoi(string(regexp.MustCompile(`PPid:\s+(\d+)`).FindSubmatch(status)[1]))
	n.must(err)
	return n.pid1(parent)
}

func (n *node) expectExit(code int) {
	n.t.Helper()
	err := n.broker.Wait(n.ctx)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == code || err == nil && code == 0 {
		return
	}
	n.t.Errorf("the container ended with %v, want the code %d", err, code)
}

func TestCallsAreServedWhileAStuckProbeKeepsTheContainerFromEnding(t *testing.T) {
	for name, crash := range map[string]bool{"told to stop": false, "crashed": true} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutBroker(t, harness.DriverSpec{}, asPID1(watchful), func(n *node) {
				b := n.newBucket(fuse.Stat)
				n.must(n.kubelet.Mount(n.ctx, b.pod(0)))
				b.takes(testLimit)
				if n.awaitProbe(b); n.broker == nil {
					n.expectPodsStart()
					return
				}
				first := n.servingPID()
				pid1 := n.pid1(first)
				if crash {
					n.must(unix.Kill(first, unix.SIGKILL))
				} else {
					n.must(unix.Kill(pid1, unix.SIGTERM))
				}
				// The next serve needs the lock and the socket.
				n.wait("serve to start again", func() bool {
					pid := n.servingPID()
					return pid != 0 && pid != first || n.broker.Exited()
				})
				n.expectPodsStart()
				if b.takes(0); crash {
					// The new serve does not know of that probe, so no teardown waits for it.
					n.wait("the first serve's process group to end", func() bool { return errors.Is(unix.Kill(-first, 0), unix.ESRCH) })
					n.must(n.kubelet.Delete(n.ctx, b.pod(0)))
					n.must(unix.Kill(pid1, unix.SIGTERM))
				}
				n.expectExit(0)
			})
		})
	}
}

func TestPID1PassesSignalsAndExitCodesOn(t *testing.T) {
	for name, c := range map[string]struct {
		signal unix.Signal
		toPID1 bool
		code   int
	}{
		"SIGTERM": {unix.SIGTERM, true, 0}, "SIGINT": {unix.SIGINT, true, 0}, "SIGQUIT": {unix.SIGQUIT, true, 2},
		"a kill of serve": {unix.SIGKILL, false, 137},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.startDriver(harness.DriverSpec{})
			n.startBroker(asPID1("mountcheck"))
			n.connect()
			n.expectPodsStart() // which leaves an idle prober
			pid := n.servingPID()
			n.must(unix.Kill(n.pid1(pid), unix.SIGHUP))
			n.wait("the reload", func() bool { return strings.Count(n.broker.Output(), "config in force") > 1 })
			if c.toPID1 {
				pid = n.pid1(pid)
			}
			n.must(unix.Kill(pid, c.signal))
			n.expectExit(c.code)
		})
	}
	t.Run("a mistake", func(t *testing.T) {
		t.Parallel()
		n, spec := newNode(t), asPID1()
		spec.Flags = []string{"--no-such-flag"}
		var err error
		n.broker, err = n.LaunchBroker(n.ctx, spec)
		n.must(err)
		if n.expectExit(1); strings.Count(n.broker.Output(), "no-such-flag") != 1 {
			t.Errorf("it wrote:\n%s", n.broker.Output())
		}
	})
}
