//go:build long

package proof

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
)

func TestABrokerThatOnlyObservesDelaysNoOKForItsDeadStateDirectory(t *testing.T) {
	t.Parallel()
	spec := enforcing("{profile: auto, mode: observe}")
	withAndWithoutBroker(t, withHabits("noStage"), spec, func(n *node) {
		if n.broker != nil {
			n.must(n.broker.Stop(n.ctx))
			daemon, err := fuse.Mount(n.StateDir())
			n.must(err)
			daemon.Kill()
			n.startBroker(spec)
			n.wait("the broker to find its state directory dead", func() bool { return strings.Contains(n.broker.Output(), "not connected") })
		}
		n.promptly("a pod's start", func(ctx context.Context) error { return n.kubelet.Mount(ctx, inlinePod("web")) })
		if n.broker != nil && strings.Contains(n.broker.Output(), heldForLease) {
			n.t.Error("the OK waited for a lease")
		}
	})
}

func TestTheLastAttemptIsUndoneOnASlowDisk(t *testing.T) {
	t.Parallel()
	const (
		attempts = 3
		commit   = 320 * time.Millisecond // in two syncs
	)
	spec := enforcing("rollback", fmt.Sprintf("{use: retry, settings: {codes: [Internal], attempts: %d, backoff: 1ms}}", attempts))
	withAndWithoutBroker(t, withHabits("inline,trustMount"), spec, func(n *node) {
		// A busy machine can make the slow disk a sick one, on which nothing is undone. That round proves nothing.
		for round := 0; n.ctx.Err() == nil; round++ {
			if n.broker != nil {
				n.must(n.broker.Stop(n.ctx))
				n.startBrokerWithSlowSyncs(spec, commit/2)
			}
			pod := inlinePod(fmt.Sprint("web-", round))
			n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish})
			n.expectRefused(pod, "failAfterMount")
			tried, left := len(n.received().ForVolume(pod.Volume.ID).To(publish)), n.isMounted(n.kubelet.Target(pod))
			n.cue()
			n.must(n.mount(pod))
			if n.broker != nil && strings.Contains(n.broker.Output(), "CANNOT BE WRITTEN") {
				continue
			}
			if brokered := n.broker != nil; left == brokered || n.isFilled(pod) != brokered || brokered && tried != attempts {
				n.t.Errorf("after %d attempts a mount was left: %t; the pod's volume is filled: %t", tried, left, n.isFilled(pod))
			}
			return
		}
		n.t.Error("the disk was sick in every round")
	})
}

// startBrokerWithSlowSyncs delays each fdatasync of the broker. It inherits a seccomp filter from the
// thread that starts it, and the filter has the kernel ask this process before each such call.
func (n *node) startBrokerWithSlowSyncs(spec harness.BrokerSpec, delay time.Duration) {
	n.t.Helper()
	spec.Instances = []string{n.driver.Socket}
	started := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with the goroutine. The broker would die with it.
		runtime.LockOSThread()
		listener, err := interceptSyncs()
		if err == nil {
			defer listener.Close()
			n.broker, err = n.LaunchBroker(n.ctx, spec)
		}
		if started <- err; err == nil {
			delaySyncs(n.ctx, listener.Fd(), delay)
		}
	}()
	n.must(<-started)
	n.must(n.broker.WaitForFront(n.ctx))
}

func interceptSyncs() (listener *os.File, _ error) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// With the second flag a signal does not make the call start again, and wait twice.
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return nil, os.NewSyscallError("seccomp", errno)
	}
	return os.NewFile(fd, "seccomp"), nil
}

// delaySyncs lets each intercepted call go on after the delay. The structs are those of linux/seccomp.h.
func delaySyncs(ctx context.Context, listener uintptr, delay time.Duration) {
	for ctx.Err() == nil {
		var call struct {
			id uint64
			_  [72]byte
		}
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, 100); ready < 1 {
			continue
		}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
			continue // the caller has gone
		}
		time.Sleep(delay)
		answer := struct {
			id    uint64
			_     [12]byte
			flags uint32
		}{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer))) // fails only if the caller has gone
	}
}
