package scenario

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
	"github.com/csiward/csiward/conformance/internal/must"
)

// These scripts play mounts that are missing, dead or hung.

// writesToNode reports whether the pod can write a file, and it lands on the filesystem of kubelet's own directory.
func (t *trial) writesToNode(pod caller.Pod) bool {
	if t.write(pod, "data") != 0 {
		return false
	}
	var file, node syscall.Stat_t
	must.Do(syscall.Stat(filepath.Join(t.kubelet.Target(pod), "data"), &file))
	must.Do(syscall.Stat(t.rig.Path("kubelet"), &node))
	return file.Dev == node.Dev
}

func emptyStagingBound(t *trial) Outcome {
	volume := t.volume("data", caller.Volume{})
	pod := t.started(caller.Pod{Name: "db", Volume: volume})
	must.Do(mounts.Unmount(t.kubelet.Target(pod)))
	must.Do(mounts.Unmount(t.kubelet.Staging(volume)))
	t.cue(cue.Cue{Fault: cue.BindUnchecked})
	// The broker has a record of the stage for the first pod. For the second it has none, as after a reboot.
	for _, name := range []string{"remembered", "forgotten"} {
		if name == "forgotten" {
			t.loseJournal()
		}
		pod := caller.Pod{Name: name, Volume: volume}
		if t.mount(pod) == nil {
			must.Be(t.writesToNode(pod), "the publish got OK, and is not on the node's disk")
			return harm("pod writes to node's disk")
		}
		must.Be(!t.mounted(t.kubelet.Target(pod)), "the bind of the empty directory was left")
	}
	return cure("publish fails; no bind")
}

func mountNotPropagated(t *trial) Outcome {
	t.setContent("hunter2")
	pod := secretsPod("web")
	err := t.mount(pod)
	if err == nil {
		must.Be(t.read(pod, driver.ContentFile) == "" && t.writesToNode(pod), "the driver's mount reached the pod")
		return harm("pod writes to node's disk")
	}
	must.Be(strings.Contains(err.Error(), t.kubelet.Target(pod)), "the error does not name the target: %v", err)
	must.Do(t.kubelet.Delete(t.ctx, pod))
	return cure("an error names the target")
}

// fuseVolume returns a volume on a healthy FUSE mount, with one pod running on it.
func (t *trial) fuseVolume() (caller.Pod, *fuse.Daemon) {
	share := t.rig.Backend.Share("bucket")
	must.Do(os.MkdirAll(share, 0o750))
	daemon := must.Get(fuse.Mount(share))
	context.AfterFunc(t.ctx, daemon.Kill)
	volume := t.volume("bucket", caller.Volume{Mode: caller.ReadWriteMany, Context: map[string]string{driver.ShareKey: "bucket"}})
	first := t.started(caller.Pod{Name: "first", Volume: volume})
	must.Be(t.write(first, "data") == syscall.ENOSYS, "the FUSE daemon did not answer the first pod")
	return first, daemon
}

func fuseDaemonDead(t *trial) Outcome {
	first, daemon := t.fuseVolume()
	daemon.Kill()
	pod := caller.Pod{Name: "second", Volume: first.Volume}
	if t.mount(pod) == nil {
		errno := t.write(pod, "data")
		must.Be(errno == syscall.ENOTCONN, "the pod got %v from the dead mount", errno)
		return harm("pod gets ENOTCONN")
	}
	must.Do(t.kubelet.Delete(t.ctx, pod))
	must.Do(t.kubelet.Delete(t.ctx, first))
	return cure("publish fails")
}

func fuseDaemonHung(t *trial) Outcome {
	first, daemon := t.fuseVolume()
	daemon.Hang()
	leaving, pod := caller.Pod{Name: "leaving", Volume: first.Volume}, caller.Pod{Name: "second", Volume: first.Volume}
	mounting := begin(func() error { return t.mount(leaving) })
	t.wait("a probe to hang", func() bool { return daemon.Blocking() || mounting.done() })
	if mounting.done() && mounting.result() == nil {
		t.expectWriteHangs(leaving, daemon)
		return harm("pod starts and hangs")
	}
	staying := begin(func() error { return t.mount(pod) })
	// A probe that still had the mount open would make the driver's unmount fail as busy.
	must.Do(t.kubelet.Delete(t.ctx, leaving))
	must.Be(mounting.failed(), "the publish whose probe met an unpublish got OK")
	must.Be(staying.failed(), "the publish of a hung mount got OK")
	must.Do(t.ctx.Err())
	must.Do(t.kubelet.Delete(t.ctx, pod))
	must.Do(t.kubelet.Delete(t.ctx, first))
	must.Be(!t.mounted(t.kubelet.Staging(first.Volume)), "the stage was left")
	return cure("publish fails; pod can end")
}

func (t *trial) expectWriteHangs(pod caller.Pod, daemon *fuse.Daemon) {
	ctx, kill := context.WithCancel(t.ctx)
	defer kill()
	writing := begin(func() error {
		_, err := t.rig.Write(ctx, filepath.Join(t.kubelet.Target(pod), "data"))
		return err
	})
	t.wait("the pod to hang", func() bool { return daemon.Blocking() || writing.done() })
	kill()
	must.Be(writing.failed(), "the pod's write returned from a hung mount")
}

// expectReported waits until the broker's status and log name the pod's mount, and returns the harm if there is no broker.
func (t *trial) expectReported(pod caller.Pod, condition string) Outcome {
	if t.broker == nil {
		return harm("nobody is told")
	}
	t.wait("the mount to be reported", func() bool {
		status := must.Get(t.broker.Status(t.ctx))
		sick := harness.SickMount{VolumeID: pod.Volume.ID, Path: t.kubelet.Target(pod), Condition: condition}
		return slices.Contains(status.Drivers[0].SickMounts, sick) && strings.Contains(t.broker.Output(), "mount is "+condition)
	})
	must.Do(t.kubelet.Delete(t.ctx, pod))
	return cure("reported as %s", condition)
}

func filesystemAborts(t *trial) Outcome {
	pod := t.started(t.pod("db", "data", caller.Volume{FsType: "ext4", Size: 16 << 20, MountFlags: []string{"errors=remount-ro"}}))
	must.Do(unix.Mount("", t.kubelet.Staging(pod.Volume), "", unix.MS_REMOUNT, "abort"))
	errno := t.write(pod, "data")
	must.Be(errno == syscall.EROFS, "the pod's write got %v", errno)
	return t.expectReported(pod, "read-only")
}

func daemonDiesUnderPod(t *trial) Outcome {
	pod, daemon := t.fuseVolume()
	daemon.Kill()
	errno := t.write(pod, "data")
	must.Be(errno == syscall.ENOTCONN, "the pod's write got %v", errno)
	return t.expectReported(pod, "dead")
}

func noUsageFigures(t *trial) Outcome {
	const size = 8 << 20
	pod := t.started(t.pod("db", "data", caller.Volume{Size: size}))
	// Kubelet asks only a driver that has the capability.
	node := csi.NewNodeClient(t.conn)
	if !must.Get(caller.NodeHas(t.ctx, node, csi.NodeServiceCapability_RPC_GET_VOLUME_STATS)) {
		return harm("kubelet gets none")
	}
	stats := must.Get(node.NodeGetVolumeStats(t.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: pod.Volume.ID, VolumePath: t.kubelet.Target(pod)}))
	must.Be(len(stats.GetUsage()) == 2 && stats.GetUsage()[0].GetTotal() == size, "the figures are %v", stats)
	must.Be(len(t.calls("NodeGetVolumeStats")) == 0, "the driver got a call that it does not offer")
	return cure("kubelet gets them")
}
