package scenario

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

func mountcheckScenarios() []Scenario {
	return []Scenario{
		{
			Name: "empty-staging-bound", Policy: "mountcheck", play: emptyStagingBound,
			Fault: "The staged mount is gone, as after a reboot, and the driver binds the empty directory",
		},
		{
			Name: "mount-not-propagated", Policy: "mountcheck", play: mountNotPropagated,
			Fault:  "The driver mounts only in its own namespace",
			driver: harness.DriverSpec{Propagation: harness.None},
		},
		{
			Name: "fuse-daemon-dead", Policy: "mountcheck", play: fuseDaemonDead, needs: []need{fuseDevice},
			Fault: "A FUSE daemon has died, and new pods get the dead mount",
		},
		{
			Name: "fuse-daemon-hung", Policy: "mountcheck", play: fuseDaemonHung, needs: []need{fuseDevice},
			Fault: "A FUSE daemon hangs, and new pods get the hung mount",
		},
	}
}

// writesToNode reports whether the pod can write a file, and it lands on the filesystem of kubelet's own directory.
func (t *trial) writesToNode(pod caller.Pod) bool {
	if t.write(pod, "data") != 0 {
		return false
	}
	var file, node syscall.Stat_t
	t.must(syscall.Stat(filepath.Join(t.kubelet.Target(pod), "data"), &file))
	t.must(syscall.Stat(t.rig.Path("kubelet"), &node))
	return file.Dev == node.Dev
}

func emptyStagingBound(t *trial) Outcome {
	volume := t.volume("data", caller.Volume{})
	pod := caller.Pod{Name: "db", Volume: volume}
	t.must(t.mount(pod))
	t.must(mounts.Unmount(t.kubelet.Target(pod)))
	t.must(mounts.Unmount(t.kubelet.Staging(volume)))
	t.cue(cue.Cue{Fault: cue.BindUnchecked})
	// The broker has a record of the stage for the first pod. For the second it has none, as after a reboot.
	for _, name := range []string{"remembered", "forgotten"} {
		if name == "forgotten" {
			t.loseJournal()
		}
		pod := caller.Pod{Name: name, Volume: volume}
		if t.mount(pod) == nil {
			t.expect(t.writesToNode(pod), "the publish got OK, and is not on the node's disk")
			return harm("pod writes to node's disk")
		}
		t.expect(!t.mounted(t.kubelet.Target(pod)), "the bind of the empty directory was left")
	}
	return cure("publish fails; no bind")
}

func mountNotPropagated(t *trial) Outcome {
	t.setContent("hunter2")
	pod := secretsPod("web")
	err := t.mount(pod)
	if err == nil {
		t.expect(t.read(pod, driver.ContentFile) == "" && t.writesToNode(pod), "the driver's mount reached the pod")
		return harm("pod writes to node's disk")
	}
	t.expect(strings.Contains(err.Error(), t.kubelet.Target(pod)), "the error does not name the target: %v", err)
	t.must(t.kubelet.Delete(t.ctx, pod))
	return cure("an error names the target")
}

// fuseVolume returns a volume on a healthy FUSE mount, with one pod running on it.
func (t *trial) fuseVolume() (caller.Pod, *fuse.Daemon) {
	share := t.rig.Backend.Share("bucket")
	t.must(os.MkdirAll(share, 0o750))
	daemon, err := fuse.Mount(share)
	t.must(err)
	context.AfterFunc(t.ctx, daemon.Kill)
	volume := t.volume("bucket", caller.Volume{Mode: caller.ReadWriteMany, Context: map[string]string{driver.ShareKey: "bucket"}})
	first := caller.Pod{Name: "first", Volume: volume}
	t.must(t.mount(first))
	t.expect(t.write(first, "data") == syscall.ENOSYS, "the FUSE daemon did not answer the first pod")
	return first, daemon
}

func fuseDaemonDead(t *trial) Outcome {
	first, daemon := t.fuseVolume()
	daemon.Kill()
	pod := caller.Pod{Name: "second", Volume: first.Volume}
	if t.mount(pod) == nil {
		errno := t.write(pod, "data")
		t.expect(errno == syscall.ENOTCONN, "the pod got %v from the dead mount", errno)
		return harm("pod gets ENOTCONN")
	}
	t.must(t.kubelet.Delete(t.ctx, pod))
	t.must(t.kubelet.Delete(t.ctx, first))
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
	// A probe that still held the mount would make the driver's unmount fail as busy.
	t.must(t.kubelet.Delete(t.ctx, leaving))
	t.expect(mounting.result() != nil, "the publish whose probe met an unpublish got OK")
	t.expect(staying.result() != nil, "the publish of a hung mount got OK")
	t.must(t.ctx.Err())
	t.must(t.kubelet.Delete(t.ctx, pod))
	t.must(t.kubelet.Delete(t.ctx, first))
	t.expect(!t.mounted(t.kubelet.Staging(first.Volume)), "the stage was left")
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
	t.expect(writing.result() != nil, "the pod's write returned from a hung mount")
}
