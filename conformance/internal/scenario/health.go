package scenario

import (
	"slices"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
)

func healthScenarios() []Scenario {
	return []Scenario{
		{
			Name: "filesystem-aborts", Policy: "health", Settings: "{every: 1s}", play: filesystemAborts, needs: diskFilesystem("ext4"),
			Fault: "ext4 gives up under a running pod, and no call fails",
		},
		{
			Name: "daemon-dies-under-pod", Policy: "health", Settings: "{every: 1s}", play: daemonDiesUnderPod, needs: []need{fuseDevice},
			Fault: "A FUSE daemon dies under a running pod, and no call fails",
		},
		{
			Name: "no-usage-figures", Policy: "health", Settings: "{stats: true}", play: noUsageFigures,
			Fault:  "The driver gives no usage figures",
			driver: harness.DriverSpec{Flags: []string{"--without=GET_VOLUME_STATS"}},
		},
	}
}

// expectTold waits until the broker's status and log name the pod's mount, and returns the harm if there is no broker.
func (t *trial) expectTold(pod caller.Pod, condition string) Outcome {
	if t.broker == nil {
		return harm("nobody is told")
	}
	t.wait("the mount to be reported", func() bool {
		status, err := t.broker.Status(t.ctx)
		t.must(err)
		sick := harness.SickMount{VolumeID: pod.Volume.ID, Path: t.kubelet.Target(pod), Condition: condition}
		return slices.Contains(status.Drivers[0].SickMounts, sick) && strings.Contains(t.broker.Output(), "mount is "+condition)
	})
	t.must(t.kubelet.Delete(t.ctx, pod))
	return cure("reported as %s", condition)
}

func filesystemAborts(t *trial) Outcome {
	pod := caller.Pod{Name: "db", Volume: t.volume("data", caller.Volume{FsType: "ext4", Size: 16 << 20, MountFlags: []string{"errors=remount-ro"}})}
	t.must(t.mount(pod))
	t.must(unix.Mount("", t.kubelet.Staging(pod.Volume), "", unix.MS_REMOUNT, "abort"))
	errno := t.write(pod, "data")
	t.expect(errno == syscall.EROFS, "the pod's write got %v", errno)
	return t.expectTold(pod, "read-only")
}

func daemonDiesUnderPod(t *trial) Outcome {
	pod, daemon := t.fuseVolume()
	daemon.Kill()
	errno := t.write(pod, "data")
	t.expect(errno == syscall.ENOTCONN, "the pod's write got %v", errno)
	return t.expectTold(pod, "dead")
}

func noUsageFigures(t *trial) Outcome {
	const size = 8 << 20
	pod := caller.Pod{Name: "db", Volume: t.volume("data", caller.Volume{Size: size})}
	t.must(t.mount(pod))
	// Kubelet asks only a driver that has the capability.
	node := csi.NewNodeClient(t.conn)
	has, err := node.NodeGetCapabilities(t.ctx, &csi.NodeGetCapabilitiesRequest{})
	t.must(err)
	if !slices.ContainsFunc(has.GetCapabilities(), func(c *csi.NodeServiceCapability) bool {
		return c.GetRpc().GetType() == csi.NodeServiceCapability_RPC_GET_VOLUME_STATS
	}) {
		return harm("kubelet gets none")
	}
	stats, err := node.NodeGetVolumeStats(t.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: pod.Volume.ID, VolumePath: t.kubelet.Target(pod)})
	t.must(err)
	t.expect(len(stats.GetUsage()) == 2 && stats.GetUsage()[0].GetTotal() == size, "the figures are %v", stats)
	t.expect(len(t.calls("NodeGetVolumeStats")) == 0, "the driver got a call that it does not offer")
	return cure("kubelet gets them")
}
