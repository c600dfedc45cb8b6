//go:build long

package proof

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// The tests in this file play what the NFS, SMB and iSCSI drivers were seen to do, under their own profiles.

func playing(name, habits string) harness.DriverSpec {
	spec := withHabits(habits)
	spec.Flags = append(spec.Flags, "--name", name)
	return spec
}

func TestACrashInOnePublishLeavesTheTargetsOtherLUNsAlone(t *testing.T) {
	t.Parallel()
	spec := playing("iscsi.csi.k8s.io", "noStage,trustMount,refuseUnmounted,dropSession")
	crash := func(n *node) (neighbour caller.Pod) {
		lun := caller.Volume{Context: map[string]string{driver.SessionKey: "target"}}
		neighbour, pod := n.newPod("neighbour", lun), n.newPod("web", lun)
		n.expectWorks(neighbour)
		n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, For: time.Hour})
		cutOff := begin(func() error { return n.mount(pod) })
		n.wait("the mount", func() bool { return n.isMounted(n.kubelet.Target(pod)) })
		n.restartDriver(spec)
		_ = cutOff() // the broker may have sent it again
		n.expectWorks(pod)
		return neighbour
	}
	withAndWithoutBroker(t, spec, byDefault(), func(n *node) { n.expectWrite(crash(n), 0) })
	t.Run("but not with rollback", func(t *testing.T) {
		t.Parallel()
		n := newNode(t)
		n.startDriver(spec)
		n.startBroker(enforcing("{profile: auto}", "rollback"))
		n.connect()
		n.expectWrite(crash(n), syscall.EROFS)
	})
}

// FUSE stands for the share, since its mount dies with the driver.
func TestAPodEndsThoughARepeatUnmountedItsDeadShareAndFailed(t *testing.T) {
	t.Parallel()
	for name, habit := range map[string]string{"nfs.csi.k8s.io": "remountDead", "smb.csi.k8s.io": "dropDead"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := playing(name, "noStage,fuse,"+habit)
			withAndWithoutBroker(t, spec, byDefault(), func(n *node) {
				pod := n.newPod("web", caller.Volume{})
				n.must(n.mount(pod))
				n.restartDriver(spec)
				n.cue(cue.Cue{Fault: cue.FailMount, Method: publish})
				if err := n.mount(pod); err == nil || n.isMounted(n.kubelet.Target(pod)) {
					n.t.Fatalf("the repeat must unmount and fail, and got %v", err)
				}
				if err := n.kubelet.Delete(n.ctx, pod); n.broker != nil {
					n.must(err)
				} else if !errors.Is(err, caller.ErrTerminating) {
					n.t.Errorf("with no broker the pod must stay Terminating, and got %v", err)
				}
			})
		})
	}
}
