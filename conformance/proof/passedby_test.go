//go:build long

package proof

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// In the tests of this file something happens that the journal does not know of: a call goes straight to the driver, or the node reboots.

const podsFile = "written-by-the-pod"

func byDefault() harness.BrokerSpec { return enforcing("{profile: auto}") }

// pastTheBroker is kubelet after the driver's own manifest has been applied again.
func (n *node) pastTheBroker() *caller.Kubelet { return n.kubelet.Via(n.driver.Socket) }

func (n *node) writeData(pod caller.Pod) {
	n.t.Helper()
	errno, err := n.Write(n.ctx, filepath.Join(n.kubelet.Target(pod), podsFile))
	if n.must(err); errno != 0 {
		n.t.Fatalf("the pod cannot write: %v", errno)
	}
}

func (n *node) expectData(pod caller.Pod) {
	n.t.Helper()
	if _, err := os.Stat(filepath.Join(n.kubelet.Target(pod), podsFile)); err != nil {
		n.t.Errorf("what the pod wrote is gone: %v", err)
	}
}

// expectRepeatKeepsVolume has the running pod write, and a restarted kubelet send its stage and publish again.
func (n *node) expectRepeatKeepsVolume(pod caller.Pod) {
	n.t.Helper()
	n.writeData(pod)
	teardowns := func() int { return len(n.received().Where(func(c calllog.Call) bool { return tearsDown(c.Method) })) }
	before := teardowns()
	n.kubelet.Restart()
	n.must(n.mount(pod))
	if n.expectData(pod); teardowns() != before {
		n.t.Error("the driver got a teardown under the running pod")
	}
	n.must(n.kubelet.Delete(n.ctx, pod))
}

func TestAPublishThatFailedIsFinishedPastTheBroker(t *testing.T) {
	t.Parallel()
	noUndo := cue.Cue{Fault: cue.Fail, Method: unpublish}
	for name, c := range map[string]struct {
		cues []cue.Cue
		// noContainers leaves the broker only the path to judge by.
		noContainers bool
	}{
		"a bare directory":                  {cues: []cue.Cue{{Fault: cue.FailMount, Method: publish}, noUndo}},
		"a bare directory, after a timeout": {cues: []cue.Cue{{Fault: cue.FailMount, Method: publish, Code: cue.Code(codes.DeadlineExceeded)}, noUndo}},
		"a bare directory, and no container files": {
			cues: []cue.Cue{{Fault: cue.FailMount, Method: publish, Code: cue.Code(codes.DeadlineExceeded)}, noUndo}, noContainers: true,
		},
		"a mount, which stays the same": {cues: []cue.Cue{{Fault: cue.FailAfterMount, Method: publish}, noUndo}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutBroker(t, withHabits("noStage,trustMount"), byDefault(), func(n *node) {
				pod := n.newPod("web", caller.Volume{})
				n.cue(c.cues...)
				n.expectRefused(pod, "fault on cue")
				n.cue()
				n.must(n.pastTheBroker().Mount(n.ctx, pod))
				if c.noContainers {
					n.must(os.RemoveAll(n.Path("kubelet", "pods", pod.Name, "containers")))
				}
				n.expectRepeatKeepsVolume(pod)
			})
		})
	}
}

func TestACallInWhichTheBrokerDiedIsFinishedPastIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		habits string
		slow   cue.Cue
	}{
		"before the publish's mount": {"noStage,trustMount", cue.Cue{Fault: cue.Slow, Method: publish}},
		"after the publish's mount":  {"noStage,trustMount", cue.Cue{Fault: cue.SlowAfterMount, Method: publish}},
		"after the stage's mount":    {"trustMount", cue.Cue{Fault: cue.SlowAfterMount, Method: stage}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			driver := withHabits(c.habits)
			withAndWithoutBroker(t, driver, byDefault(), func(n *node) {
				pod := n.newPod("web", caller.Volume{})
				n.cue(c.slow)
				ctx, cancel := context.WithCancel(n.ctx)
				defer cancel()
				result := begin(func() error { return n.kubelet.Mount(ctx, pod) })
				n.wait("the call to reach the driver", func() bool {
					calls := n.received().To(c.slow.Method)
					return len(calls) > 0 && (c.slow.Fault == cue.Slow || n.isMounted(calls[0].Path))
				})
				if n.broker != nil {
					n.broker.Kill()
				}
				if cancel(); result() == nil {
					n.t.Fatal("the call succeeded")
				}
				n.wait("the driver to drop the call", func() bool { return len(n.received().Where(calllog.Call.Running)) == 0 })
				n.cue()
				n.must(n.pastTheBroker().Mount(n.ctx, pod))
				n.driver.Kill()
				n.startDriver(driver)
				n.restartBroker(byDefault())
				n.expectRepeatKeepsVolume(pod)
			})
		})
	}
}

// afterReboot has the broker read another boot ID, in its own mount namespace.
func (n *node) afterReboot(spec harness.BrokerSpec) harness.BrokerSpec {
	n.must(os.WriteFile(n.Path("boot_id"), []byte("5e0c1d52-7a3b-4c6e-9f10-2b8d4a6c0e11\n"), 0o600))
	spec.Wrapper = []string{"/bin/sh", "-c", `mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"`, n.Path("boot_id")}
	return spec
}

func TestAnInlineVolumesDataOutlastsARebootAndAFailedPublish(t *testing.T) {
	t.Parallel()
	for _, habit := range []string{"hostBind", "durable"} {
		t.Run(habit, func(t *testing.T) {
			t.Parallel()
			withAndWithoutBroker(t, withHabits("inline,deleteInline,"+habit), byDefault(), func(n *node) {
				pod := caller.Pod{Name: "web", Inline: true, Volume: caller.Volume{ID: "csi-scratch"}}
				n.must(n.mount(pod))
				n.writeData(pod)
				n.must(mounts.Unmount(n.kubelet.Target(pod)))
				n.restartBroker(n.afterReboot(byDefault()))
				n.kubelet.Reboot()
				n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, Times: 1})
				n.expectRefused(pod, "failAfterMount")
				n.must(n.mount(pod))
				n.expectData(pod)
				n.expectCalls(unpublish, 0)

				n.must(n.kubelet.Delete(n.ctx, pod))
				if _, err := os.Stat(n.Backend.Share(pod.Volume.ID)); !errors.Is(err, os.ErrNotExist) {
					n.t.Errorf("the driver's unpublish deletes nothing, so an undo could not have either: %v", err)
				}
			})
		})
	}
}

func TestAReadersPinEndsWithAnUnstagePastTheBroker(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("durable"), enforcing("readonly"), func(n *node) {
		writer := n.newPod("writer", caller.Volume{})
		reader := caller.Pod{Name: "reader", Volume: writer.Volume}
		reader.Volume.Mode = caller.ReadOnlyMany
		n.must(n.mount(reader))
		if n.broker != nil {
			n.expectWrite(reader, syscall.EROFS)
		}
		n.must(n.pastTheBroker().Delete(n.ctx, reader))
		n.expectWorks(writer)
		if stages := n.received().To(stage); len(stages) != 2 || len(stages[1].MountFlags) > 0 {
			n.t.Errorf("the writer's stage had the flags %q", strings.Join(stages[len(stages)-1].MountFlags, ","))
		}
	})
}
