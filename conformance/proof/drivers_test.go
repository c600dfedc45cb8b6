//go:build long

package proof

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// The tests in this file put the node's built-ins in front of what real drivers do.

func withHabits(habits string) harness.DriverSpec {
	return harness.DriverSpec{Propagation: harness.Bidirectional, Flags: []string{"--habits", habits}}
}

func enforcing(policies ...string) harness.BrokerSpec {
	return harness.BrokerSpec{Propagation: harness.HostToContainer, Policies: policies}
}

func (n *node) newPod(name string, volume caller.Volume) caller.Pod {
	n.t.Helper()
	return caller.Pod{Name: name, Volume: n.volume(name, volume)}
}

func (n *node) mount(pod caller.Pod) error { return n.kubelet.Mount(n.ctx, pod) }

func (n *node) isMounted(path string) bool {
	n.t.Helper()
	mounted, err := mounts.At(path)
	n.must(err)
	return mounted
}

// expectWrite starts the pod's container, which writes to its volume.
func (n *node) expectWrite(pod caller.Pod, want syscall.Errno) {
	n.t.Helper()
	n.must(n.driver.StartPod(n.ctx, n.kubelet.Target(pod)))
	got, err := n.Write(n.ctx, filepath.Join(n.kubelet.Target(pod), pod.Name+"-"+rand.Text()))
	if n.must(err); got != want {
		n.t.Errorf("the pod's write ended with errno %d (%v), want %d", got, got, want)
	}
}

func (n *node) expectWorks(pod caller.Pod) {
	n.t.Helper()
	n.must(n.mount(pod))
	if n.expectWrite(pod, 0); !n.isMounted(n.kubelet.Target(pod)) {
		n.t.Error("the pod runs with nothing mounted")
	}
}

// expectRefused wants the pod's next start to fail with all of these words.
func (n *node) expectRefused(pod caller.Pod, words ...string) {
	n.t.Helper()
	err := n.mount(pod)
	if err == nil || !hasLine(err.Error(), words...) {
		n.t.Fatalf("the start of %s ended with %v, want an error with %q", pod.Name, err, words)
	}
}

func (n *node) expectCalls(method string, want int) {
	n.t.Helper()
	if got := len(n.received().To(method)); got != want {
		n.t.Errorf("the driver got %d of %s, want %d", got, method, want)
	}
}

func (n *node) restartDriver(spec harness.DriverSpec) {
	n.t.Helper()
	if n.broker != nil {
		defer n.nextServing(n.nextServing(""))
	}
	n.driver.Kill()
	n.startDriver(spec)
}

func (n *node) restartBroker(spec harness.BrokerSpec) {
	n.t.Helper()
	if n.broker != nil {
		n.broker.Kill()
		n.startBroker(spec)
	}
}

func TestADriverRestoresItsStageInThePublish(t *testing.T) {
	t.Parallel()
	spec := withHabits("fuse,selfRepair")
	withAndWithoutBroker(t, spec, enforcing("mountcheck", "rollback"), func(n *node) {
		pod := n.newPod("first", caller.Volume{Mode: caller.ReadWriteMany})
		n.expectWorks(pod)
		n.restartDriver(spec)
		n.expectWrite(pod, syscall.ENOTCONN)
		n.expectWorks(caller.Pod{Name: "after-a-death", Volume: pod.Volume})
		n.must(unix.Unmount(n.kubelet.Staging(pod.Volume), unix.MNT_DETACH))
		n.expectWorks(caller.Pod{Name: "after-a-loss", Volume: pod.Volume})
		n.expectCalls(stage, 1)
	})
}

func TestADriverTakesADeadStageForLiveFromTheKernelsCache(t *testing.T) {
	t.Parallel()
	spec := withHabits("fuse,remountMissingStage,trustMount,trustCachedStat")
	spec.Flags = append(spec.Flags, "--name", "ru.yandex.s3.csi")
	withAndWithoutBroker(t, spec, enforcing("{profile: auto}"), func(n *node) {
		first := n.newPod("first", caller.Volume{Mode: caller.ReadWriteMany})
		second := caller.Pod{Name: "second", Volume: first.Volume}
		n.expectWorks(first)
		_, err := os.Stat(n.kubelet.Target(first))
		n.must(err)
		n.restartDriver(spec)
		if n.broker == nil {
			n.must(n.mount(second))
			n.expectWrite(second, syscall.ENOTCONN)
		} else {
			n.expectRefused(second, "kept the dead mount")
		}
		n.must(errors.Join(n.kubelet.Delete(n.ctx, second), n.kubelet.Delete(n.ctx, first)))
		n.expectWorks(caller.Pod{Name: "third", Volume: first.Volume})
	})
}

func TestAMountComesAfterTheOK(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,lateMount,trustMount,ignoreReadonly"),
		enforcing("{use: mountcheck, settings: {settle: 1m}}", "rollback", "{use: readonly, settings: {settle: 1m}}"), func(n *node) {
			n.expectWorks(n.newPod("writer", caller.Volume{}))
			n.expectCalls(unpublish, 0)
			reader := n.newPod("reader", caller.Volume{Mode: caller.ReadOnlyMany})
			if n.broker == nil {
				n.expectWorks(reader)
			} else {
				n.expectRefused(reader, `policy "readonly"`, "writable", "verify: false")
			}
		})
}

func TestAMountLaterThanSettleIsJudgedAtTheNextCall(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,trustMount"), enforcing("{use: mountcheck, settings: {settle: 10ms}}", "rollback"), func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		target := n.kubelet.Target(pod)
		n.cue(cue.Cue{Fault: cue.SkipWork, Method: publish, Times: 1})
		// An old directory is no leftover, so no undo takes it from under the late mount.
		n.must(os.MkdirAll(target, 0o750))
		if n.broker == nil {
			n.must(n.mount(pod))
		} else {
			n.expectRefused(pod, "Unavailable", "raise settle")
		}
		n.must(unix.Mount("late", target, "tmpfs", 0, ""))
		n.expectWorks(pod)
		n.expectCalls(unpublish, 0)
	})
}

func TestAFUSEDaemonStartsWithThePod(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,daemonInPod,trustMount"), enforcing("{use: mountcheck, settings: {probe: 200ms}}", "rollback"), func(n *node) {
		// The record of the callers' calls touches each new mount, and would hang on this one.
		socket := n.driver.Socket
		if n.broker != nil {
			socket = n.broker.Socket
		}
		n.kubelet = caller.NewKubelet(socket, n.Path("kubelet"))
		pod := n.newPod("web", caller.Volume{})
		n.must(n.mount(pod))
		n.expectWorks(pod) // after a republish that also comes before the daemon
		n.expectCalls(unpublish, 0)
	})
}

func TestAChmodFailsOnEachNewMount(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,chmodAfterMount"), enforcing("rollback"), func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		pod.Readonly = true
		if n.broker != nil {
			n.expectRefused(pod, "read-only file system")
			n.expectCalls(unpublish, 1)
			n.restartBroker(enforcing("{use: rollback, settings: {except: {message: read-only file system}}}"))
		}
		n.expectRefused(pod, "Internal", "read-only file system")
		n.must(n.mount(pod))
		n.expectWrite(pod, syscall.EROFS)
	})
}

func TestMountFlagsAreWordsOfACommandLine(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("flagsAsArguments,addReadonly"), enforcing("readonly"), func(n *node) {
		pod := n.newPod("web", caller.Volume{Mode: caller.ReadOnlyMany})
		if n.broker != nil {
			n.expectRefused(pod, `policy "readonly"`, "may be the cause", "stageFlag: false", "the mount helper failed")
			n.restartBroker(enforcing("{use: readonly, settings: {stageFlag: false}}"))
		}
		n.must(n.mount(pod))
		n.expectWrite(pod, syscall.EROFS)
	})
}

func TestABlockTargetIsADeviceNode(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,deviceNode"), enforcing("mountcheck", "rollback"), func(n *node) {
		pod := n.newPod("db", caller.Volume{Block: true})
		n.must(n.mount(pod))
		info, err := os.Stat(n.kubelet.Target(pod))
		if n.must(err); info.Mode()&os.ModeDevice == 0 {
			n.t.Errorf("the target is %s", info.Mode())
		}
		n.must(n.kubelet.Delete(n.ctx, pod))
	})
}

func TestADriverReliesOnKubeletDeletingItsBareTarget(t *testing.T) {
	t.Parallel()
	broker := enforcing("{use: errors, settings: {rules: [{codes: [Internal], to: Unavailable}]}}")
	withAndWithoutBroker(t, withHabits("noStage,undoFailedMount,trustFreshTarget"), broker, func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, Times: 2})
		n.expectRefused(pod, "code = Internal")
		n.expectRefused(pod, "code = Internal")
		n.expectWorks(pod)
	})
}

func TestAMountFailsOnThePodsOldTargetAfterAReboot(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,trustMount"), enforcing("rollback"), func(n *node) {
		pod := n.newPod("web", caller.Volume{Context: map[string]string{"fill": "true"}})
		n.expectWorks(pod)
		n.must(unix.Unmount(n.kubelet.Target(pod), 0))
		n.restartBroker(n.afterReboot(enforcing("rollback")))
		n.kubelet.Restart()
		n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, Times: 1})
		n.expectRefused(pod, "failAfterMount")
		n.must(n.mount(pod))
		_, err := os.Stat(filepath.Join(n.kubelet.Target(pod), "content"))
		if empty := errors.Is(err, os.ErrNotExist); empty != (n.broker == nil) {
			n.t.Errorf("the pod's volume is empty: %t", empty)
		}
	})
}

func TestADriverForgetsAStageWhoseMountIsDead(t *testing.T) {
	t.Parallel()
	driver, broker := withHabits("fuse,remountDead,bindUnchecked"), enforcing("{use: mountcheck, settings: {restage: true}}")
	withAndWithoutBroker(t, driver, broker, func(n *node) {
		first := n.newPod("first", caller.Volume{Mode: caller.ReadWriteMany})
		n.expectWorks(first)
		n.restartDriver(driver)
		n.restartBroker(broker)
		second := caller.Pod{Name: "second", Volume: first.Volume}
		if n.broker != nil {
			n.expectWorks(second)
			n.expectCalls(stage, 2)
		} else if n.mount(second) == nil {
			n.expectWrite(second, syscall.ENOTCONN)
		}
	})
}

func TestAStageIsOKWithNothingMounted(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noBlock"), enforcing("{use: mountcheck, settings: {stage: mount, settle: 10ms}}"), func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		n.cue(cue.Cue{Fault: cue.SkipWork, Method: stage, Times: 1})
		if n.broker == nil {
			n.expectRefused(pod, "is not staged")
			n.expectRefused(pod, "is not staged")
			return
		}
		n.expectRefused(pod, `policy "mountcheck"`, "nothing is mounted", "stage: any")
		n.expectWorks(pod)
	})
}

func TestAStagedFilesystemTurnsReadOnly(t *testing.T) {
	t.Parallel()
	// These are EXT4_IOC_SHUTDOWN and its flag for no flush.
	const shutdown, noFlush = 0x8004587d, 2
	for name, c := range map[string]struct {
		damage func(staging string) error
		errno  syscall.Errno
	}{
		"turned read-only": {func(staging string) error { return unix.Mount("", staging, "", unix.MS_REMOUNT, "abort") }, syscall.EROFS},
		"shut down": {func(staging string) error {
			dir, err := os.Open(staging)
			if err != nil {
				return err
			}
			return errors.Join(unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, noFlush), dir.Close())
		}, syscall.EIO},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutBroker(t, withHabits("bindUnchecked"), enforcing("mountcheck"), func(n *node) {
				first := n.newPod("first", caller.Volume{FsType: "ext4", Size: 16 << 20, MountFlags: []string{"errors=remount-ro"}})
				n.expectWorks(first)
				n.must(c.damage(n.kubelet.Staging(first.Volume)))
				writer := caller.Pod{Name: "writer", Volume: first.Volume}
				if n.broker == nil {
					n.must(n.mount(writer))
					n.expectWrite(writer, c.errno)
					return
				}
				n.expectRefused(writer, `policy "mountcheck"`, "ext4", "has "+name, "csiward bypass on --volume "+first.Volume.ID)
				n.must(n.mount(caller.Pod{Name: "reader", Volume: first.Volume, Readonly: true}))
				n.command("bypass", "on", "--volume", first.Volume.ID)
				n.must(n.mount(writer))
			})
		})
	}
}

func TestObserveSaysWouldFailOnlyIfNoMountComes(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(withHabits("noStage,lateMount"))
	n.startBroker(enforcing("{use: mountcheck, mode: observe, settings: {settle: 3s}}"))
	n.connect()
	late, never := n.newPod("late", caller.Volume{}), n.newPod("never", caller.Volume{})
	n.expectWorks(late)
	n.cue(cue.Cue{Fault: cue.SkipWork, Method: publish})
	n.must(n.mount(never))
	n.wait("the prediction", func() bool { return hasLine(n.broker.Output(), "would fail", never.Volume.ID, "is not a mount") })
	if hasLine(n.broker.Output(), "would fail", late.Volume.ID) {
		t.Error("the log says that a late mount would fail")
	}
	if story := n.command("explain", never.Volume.ID); !hasLine(story, "mountcheck", "would fail") {
		t.Errorf("explain says:\n%s", story)
	}
}
