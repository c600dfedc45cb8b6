//go:build long

package proof

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// newSharingNode has a watching broker, and a driver whose mounts outlast it.
func newSharingNode(t *testing.T, spec harness.DriverSpec) *node {
	t.Parallel()
	n := newNode(t)
	n.must(unix.Mount("", n.Path(), "", unix.MS_SHARED, ""))
	n.startDriver(spec)
	n.startBroker(unprivileged(quickHealth))
	n.connect()
	return n
}

// The driver's OK comes before its mount, so only the watch can have seen that it is FUSE.
func TestAFuseMountThatVanishesWithItsDriverIsDead(t *testing.T) {
	spec := withHabits("noStage,fuse,lateMount,unmountDeadAtStart")
	n := newSharingNode(t, spec)
	pod, witness := n.newPod("web", caller.Volume{}), n.newPod("witness", caller.Volume{})
	for _, p := range []caller.Pod{pod, witness} {
		n.must(n.mount(p))
		n.must(n.driver.StartPod(n.ctx, n.kubelet.Target(p)))
	}
	n.command("doctor") // it looks at both
	n.must(mounts.Unmount(n.kubelet.Target(witness)))
	n.awaitSick(1, "gone")

	n.must(n.broker.Stop(n.ctx))
	n.driver.Kill()
	n.startDriver(spec)
	n.startBroker(unprivileged(quickHealth))
	n.awaitSick(2, "dead")
}

func TestAVanishedMountWhoseDaemonOutlivesTheDriverIsOnlyGone(t *testing.T) {
	spec := withHabits("noStage")
	n := newSharingNode(t, spec)
	pods, _ := n.fusePods(1)
	n.restartDriver(spec)
	n.awaitLogged("instance gone", 1)
	// A mount that goes is reported at the end of a round, and so a whole one lies between two such reports.
	for i, name := range []string{"first", "second"} {
		witness := n.newPod(name, caller.Volume{})
		n.must(n.mount(witness))
		n.must(mounts.Unmount(n.kubelet.Target(witness)))
		n.awaitSick(i+1, "gone")
	}
	n.must(mounts.Unmount(n.kubelet.Target(pods[0])))
	n.awaitSick(3, "gone")
}
