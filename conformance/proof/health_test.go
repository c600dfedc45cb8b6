//go:build long

package proof

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

const quickHealth = "{use: health, settings: {every: 1s, stats: true}}"

func newWatchedNode(t *testing.T, spec harness.DriverSpec) *node {
	t.Parallel()
	n := newNode(t)
	n.startDriver(spec)
	watching := unprivileged(quickHealth)
	watching.Metrics = true
	n.startBroker(watching)
	n.connect()
	return n
}

// awaitSick waits until status and the gauge show just so many mounts, all in this condition.
func (n *node) awaitSick(count int, condition string) {
	n.t.Helper()
	n.wait(fmt.Sprintf("%d mounts to be %s", count, condition), func() bool {
		status, err := n.broker.Status(n.ctx)
		n.must(err)
		sick := status.Drivers[0].SickMounts
		return len(sick) == count && !slices.ContainsFunc(sick, func(m harness.SickMount) bool { return m.Condition != condition }) &&
			hasLine(n.metrics(), `csiward_sick_mounts{condition="`+condition+`"`, fmt.Sprintf("} %d\n", count))
	})
}

// fusePods starts pods on one volume, whose daemon is the test's.
func (n *node) fusePods(count int) (pods []caller.Pod, daemon *fuse.Daemon) {
	share := n.Backend.Share("bucket")
	n.must(os.MkdirAll(share, 0o750))
	daemon, err := fuse.Mount(share)
	n.must(err)
	n.t.Cleanup(daemon.Kill)
	volume := n.volume("bucket", caller.Volume{Mode: caller.ReadWriteMany, Context: map[string]string{driver.ShareKey: "bucket"}})
	for i := range count {
		pods = append(pods, caller.Pod{Name: fmt.Sprint("web-", i), Volume: volume})
		n.must(n.mount(pods[i]))
	}
	return pods, daemon
}

func TestHealthReportsAMountThatGoesAndReturns(t *testing.T) {
	n := newWatchedNode(t, harness.DriverSpec{})
	pod := n.newPod("web", caller.Volume{})
	n.must(n.mount(pod))
	n.must(mounts.Unmount(n.kubelet.Target(pod)))
	n.awaitSick(1, "gone")
	if text := n.command("status"); !hasLine(text, "GONE for", pod.Volume.ID, "a running container keeps its own mount") {
		t.Errorf("status shows:\n%s", text)
	}
	n.must(n.mount(pod))
	n.awaitSick(0, "gone")
	n.awaitLogged("the mount is well again", 1)
	if text := n.command("explain", pod.Volume.ID); !strings.Contains(text, "Watch") || !strings.Contains(text, "nothing is mounted at its path") {
		t.Errorf("explain shows:\n%s", text)
	}
}

func TestHealthKeepsNoHungMountBusy(t *testing.T) {
	for name, spec := range map[string]harness.DriverSpec{"staged": {}, "with no stage": withHabits("noStage")} {
		t.Run(name, func(t *testing.T) {
			n := newWatchedNode(t, spec)
			pods, daemon := n.fusePods(3)
			daemon.Hang()
			n.awaitSick(3, "unresponsive")
			// The driver's unmount is not lazy, so it fails on a mount that a probe holds.
			for _, pod := range pods {
				n.wait("a probe to hang", daemon.Blocking)
				n.must(n.kubelet.Delete(n.ctx, pod))
			}
			n.awaitSick(0, "unresponsive")
		})
	}
}

func TestHealthTakesNoSlowTeardownForAFault(t *testing.T) {
	n := newWatchedNode(t, harness.DriverSpec{})
	leaving, witness := n.newPod("leaving", caller.Volume{}), n.newPod("witness", caller.Volume{})
	n.must(n.mount(leaving))
	n.must(n.mount(witness))
	// The driver unmounts, and fails before it removes the directory.
	n.cue(cue.Cue{Fault: cue.Fail, Method: unpublish})
	if n.kubelet.Delete(n.ctx, leaving) == nil {
		t.Fatal("the unpublish did not fail")
	}
	n.must(mounts.Unmount(n.kubelet.Target(leaving)))
	n.must(mounts.Unmount(n.kubelet.Target(witness)))
	n.awaitSick(1, "gone")
	n.awaitLogged("mount is gone", 1)
	if hasLine(n.broker.Output(), "mount is gone", leaving.Volume.ID) {
		t.Error("the teardown was reported")
	}
}

func TestABypassEndsTheWatchAndItsProbes(t *testing.T) {
	n := newWatchedNode(t, harness.DriverSpec{})
	_, daemon := n.fusePods(1)
	daemon.Hang()
	n.awaitSick(1, "unresponsive")
	n.command("bypass", "on")
	n.awaitSick(0, "unresponsive")
	n.wait("the probe to end", func() bool { return !daemon.Blocking() })
	time.Sleep(2 * time.Second) // two rounds
	if daemon.Blocking() {
		t.Error("the mount is probed under bypass")
	}
	daemon.Kill()
	n.command("bypass", "off")
	n.awaitSick(1, "dead")
}

func TestHealthWatchesAndMeasuresARawBlockDevice(t *testing.T) {
	for _, habits := range []string{"trustMount", "deviceNode"} {
		t.Run(habits, func(t *testing.T) {
			t.Parallel()
			n := newLUNNode(t, quickHealth, habits)
			n.restartDriver(harness.DriverSpec{Flags: append(withHabits(habits).Flags, "--without=GET_VOLUME_STATS,GET_VOLUME_HEALTH")})
			pod := n.newPod("db", caller.Volume{Block: true, Size: 16 << 20})
			device := n.lun(&pod.Volume)
			n.must(n.mount(pod))
			node, target := csi.NewNodeClient(n.conn), n.kubelet.Target(pod)
			stats, err := node.NodeGetVolumeStats(n.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: pod.Volume.ID, VolumePath: target})
			if n.must(err); len(stats.GetUsage()) != 1 || stats.GetUsage()[0].GetTotal() != 16<<20 {
				t.Errorf("the figures are %v", stats)
			}
			n.must(os.Truncate(n.Backend.Image(pod.Volume.ID), 0))
			n.must(unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0))
			n.awaitLogged("its block device has been removed", 1)
			health, err := node.NodeGetVolumeHealth(n.ctx, &csi.NodeGetVolumeHealthRequest{VolumeId: pod.Volume.ID, VolumePublishPath: target})
			if n.must(err); !strings.Contains(health.String(), "INACCESSIBLE") {
				t.Errorf("its health is %v", health)
			}
		})
	}
}
