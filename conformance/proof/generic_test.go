//go:build long

package proof

import (
	"context"
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// The tests in this file run under profile: auto, on a driver that has no profile.

func (n *node) isOnNodesDisk(pod caller.Pod) bool {
	n.t.Helper()
	var target, node unix.Stat_t
	n.must(errors.Join(unix.Stat(n.kubelet.Target(pod), &target), unix.Stat(n.Path("kubelet"), &node)))
	return target.Dev == node.Dev
}

func TestALostStageIsRepeated(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("durable,bindUnchecked"), byDefault(), func(n *node) {
		first := n.newPod("first", caller.Volume{Mode: caller.ReadWriteMany})
		n.must(n.mount(first))
		n.writeData(first)
		n.must(errors.Join(mounts.Unmount(n.kubelet.Target(first)), mounts.Unmount(n.kubelet.Staging(first.Volume))))
		second := caller.Pod{Name: "second", Volume: first.Volume}
		n.expectWorks(second)
		if n.broker != nil {
			n.expectData(second)
			n.expectCalls(stage, 2)
		} else if !n.isOnNodesDisk(second) {
			n.t.Error("the driver did not bind the bare directory")
		}
	})
}

// The stage is not repeated under a running pod, since a disk would then be mounted twice.
func TestNoPodStartsOnAStageThatWasLostUnderAnother(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("durable,bindUnchecked"), byDefault(), func(n *node) {
		first := n.newPod("first", caller.Volume{Mode: caller.ReadWriteMany})
		n.must(n.mount(first))
		n.writeData(first)
		n.must(mounts.Unmount(n.kubelet.Staging(first.Volume)))
		second := caller.Pod{Name: "second", Volume: first.Volume}
		started := n.failedCalls(second) < manyCalls
		if harmed := started && n.isOnNodesDisk(second); harmed != (n.broker == nil) {
			n.t.Fatalf("the pod runs on the node's disk: %t", harmed)
		}
		if n.expectData(first); n.broker != nil {
			n.must(n.kubelet.Delete(n.ctx, first))
			n.must(n.mount(second))
			n.expectData(second)
		}
	})
}

func TestAReaderStartsOnADiskThatIsAttachedReadOnly(t *testing.T) {
	t.Parallel()
	for name, habits := range map[string]string{"in the stage": "trustMount", "in the publish": "noStage,trustMount"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutBroker(t, withHabits(habits), byDefault(), func(n *node) {
				pod := n.newPod("reader", caller.Volume{Mode: caller.ReadOnlyMany, FsType: "ext4"})
				n.formatExt4(n.Backend.Image(pod.Volume.ID))
				if n.broker == nil {
					if failed := n.failedCalls(pod); failed != manyCalls {
						n.t.Errorf("the pod started after %d calls", failed)
					}
					return
				}
				n.must(n.mount(pod))
				n.expectWrite(pod, syscall.EROFS)
				n.kubelet.Restart()
				n.must(n.mount(pod))
				n.must(n.kubelet.Delete(n.ctx, pod))
			})
		})
	}
}

// Kubelet sends only a volume's first access mode, so what looks like a reader may write.
func TestAPassingErrorCostsNoPodItsWrites(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("durable"), byDefault(), func(n *node) {
		pod := n.newPod("web", caller.Volume{Mode: caller.ReadOnlyMany})
		n.cue(cue.Cue{Fault: cue.FailMount, Method: stage, Times: 5, Message: "cannot get a token: permission denied"})
		if failed := n.failedCalls(pod); failed != 5 {
			n.t.Fatalf("%d calls failed", failed)
		}
		n.expectWrite(pod, 0)
	})
}

func TestAProfileKeepsPodsOffALostStageThatItNeverSaw(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("durable,bindUnchecked"), enforcing("{profile: smb}"), func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		n.cue(cue.Cue{Fault: cue.SkipWork, Method: stage})
		if failed := n.failedCalls(pod); (failed == manyCalls) != (n.broker != nil) {
			n.t.Errorf("the pod got the node's disk after %d calls", failed)
		}
	})
}

// Nomad reads NOT_FOUND as success, and cannot free the volume on any other error.
func TestNomadHearsNotFoundAfterAStageThatTimedOut(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noBlock"), byDefault(), func(n *node) {
		volume, client := n.volume("data", caller.Volume{}), csi.NewNodeClient(n.conn)
		staging := n.Path("kubelet", "staging", "default", "data", "rw-file-system-single-node-writer")
		n.must(os.MkdirAll(staging, 0o750))
		n.cue(cue.Cue{Fault: cue.Slow, Method: stage}, cue.Cue{Fault: cue.Fail, Method: unstage, Code: cue.Code(codes.NotFound)})
		n.giveUpAtDriver(stage, func(ctx context.Context) error {
			_, err := client.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{VolumeId: volume.ID, StagingTargetPath: staging, VolumeCapability: volume.Capability()})
			return err
		})
		n.wait("the driver to drop the stage", func() bool { return !n.received().To(stage)[0].Running() })
		_, err := client.NodeUnstageVolume(n.ctx, &csi.NodeUnstageVolumeRequest{VolumeId: volume.ID, StagingTargetPath: staging})
		if status.Code(err) != codes.NotFound {
			n.t.Errorf("the unstage ended with %v", err)
		}
	})
}

func TestAPodEndsThoughItsEmptyTargetCannotBeUnpublished(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,refuseUnmounted"), byDefault(), func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		n.must(os.MkdirAll(n.kubelet.Target(pod), 0o750))
		n.cue(cue.Cue{Fault: cue.FailMount, Method: publish})
		n.expectRefused(pod, "code = Internal", "failMount")
		if _, err := os.Stat(n.kubelet.Target(pod)); !errors.Is(err, os.ErrNotExist) {
			n.t.Errorf("the target stays: %v", err)
		}
		n.must(n.kubelet.Delete(n.ctx, pod))
	})
}

// After a non-final code kubelet sends an unpublish, which finds that an undo has come before it.
func TestAPodEndsThoughItsMountWasUndoneAndCannotBeUnpublishedAgain(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, withHabits("noStage,refuseUnmounted"), byDefault(), func(n *node) {
		pod := n.newPod("web", caller.Volume{})
		n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, Code: cue.Code(codes.DeadlineExceeded)})
		n.expectRefused(pod, "code = DeadlineExceeded")
		if left := n.isMounted(n.kubelet.Target(pod)); left != (n.broker == nil) {
			n.t.Errorf("a mount is left: %t", left)
		}
		n.must(n.kubelet.Delete(n.ctx, pod))
	})
}
