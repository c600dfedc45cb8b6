package scenario

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/image"
	"github.com/csiward/csiward/conformance/internal/loop"
	"github.com/csiward/csiward/conformance/internal/must"
)

// These scripts play the faults of real disks, and of volumes that should be read-only.

// disk is a filesystem that the scenarios make real images of.
type disk struct {
	fsType      string
	size        int64 // the least that its mkfs takes
	skipJournal string
}

// snapshot returns a snapshot of a filesystem that holds the file "old". A dirty one is taken while it is mounted.
func (t *trial) snapshot(d disk, dirty bool) string {
	author := t.started(t.pod("author", "origin", caller.Volume{FsType: d.fsType, Size: d.size}))
	must.Be(t.write(author, "old") == 0, "the author cannot write")
	must.Do(t.kubelet.Delete(t.ctx, author))
	if dirty {
		must.Do(t.mount(author))
		must.Be(t.write(author, "recent") == 0, "the author cannot write")
	}
	reply := must.Get(csi.NewControllerClient(t.conn).CreateSnapshot(t.ctx, &csi.CreateSnapshotRequest{Name: "nightly", SourceVolumeId: author.Volume.ID}))
	return reply.GetSnapshot().GetSnapshotId()
}

// reader returns a reader-only pod on a restored volume. One created ReadOnlyMany gets a read-only device.
func (t *trial) reader(d disk, snapshot string, created csi.VolumeCapability_AccessMode_Mode) caller.Pod {
	volume := t.volume("restored", caller.Volume{FsType: d.fsType, Mode: created, Snapshot: snapshot})
	volume.Mode = caller.ReadOnlyMany
	return caller.Pod{Name: "reader", Volume: volume}
}

func (t *trial) checksums(volume caller.Volume) map[int64]image.Sum {
	return must.Get(image.Blocks(t.rig.Backend.Image(volume.ID)))
}

func (t *trial) stagesWith(volume caller.Volume, flag string) calllog.Calls {
	return t.calls(stage).ForVolume(volume.ID).Where(func(c calllog.Call) bool { return slices.Contains(c.MountFlags, flag) })
}

func mkfsOnSnapshot(t *trial, d disk, created csi.VolumeCapability_AccessMode_Mode) Outcome {
	pod := t.reader(d, t.snapshot(d, false), created)
	before := t.checksums(pod.Volume)
	t.cue(cue.Cue{Fault: cue.MisreadBlank})
	err := t.mount(pod)
	formatted := slices.ContainsFunc(t.calls(stage).ForVolume(pod.Volume.ID), func(c calllog.Call) bool { return c.Formatted })
	hasData := t.read(pod, "old") != ""
	must.Do(t.kubelet.Delete(t.ctx, pod))
	changed := !maps.Equal(t.checksums(pod.Volume), before)
	switch {
	case formatted && err != nil:
		return harm("mkfs runs; pod is stuck")
	case formatted && changed && !hasData:
		return harm("mkfs wipes the volume")
	}
	must.Do(err)
	must.Be(len(t.stagesWith(pod.Volume, "ro")) > 0, "ro did not reach the driver")
	must.Be(!formatted && !changed && hasData, "mkfs ran: %t; the image changed: %t; the data is there: %t", formatted, changed, hasData)
	return cure("no mkfs; same checksum")
}

func dirtyJournal(t *trial, d disk) Outcome {
	pod := t.reader(d, t.snapshot(d, true), caller.ReadOnlyMany)
	before := t.checksums(pod.Volume)
	if err := t.mount(pod); err != nil {
		must.Be(strings.Contains(err.Error(), "mounting /dev/loop"), "the stage failed, but not at its mount: %v", err)
		return harm("mount fails; pod is stuck")
	}
	must.Be(t.read(pod, "old") != "", "the snapshot's data is missing")
	skips := len(t.stagesWith(pod.Volume, d.skipJournal))
	must.Be(skips == 1, "%d stages had %s, not 1", skips, d.skipJournal)
	must.Do(t.kubelet.Delete(t.ctx, pod))

	// Skipping the journal hides recent writes, so it must not happen by default.
	t.restartBroker("")
	err := t.mount(pod)
	must.Be(err != nil && strings.Contains(err.Error(), syscall.EROFS.Error()), "by default the stage got %v, not the mount's error", err)
	must.Be(len(t.stagesWith(pod.Volume, d.skipJournal)) == skips, "%s was sent by default", d.skipJournal)
	must.Be(maps.Equal(t.checksums(pod.Volume), before), "the image changed")
	return cure("mounts with %s", d.skipJournal)
}

func readerCanWrite(t *trial) Outcome {
	pod := t.started(t.pod("reader", "shared", caller.Volume{Mode: caller.ReadOnlyMany}))
	errno := t.write(pod, "scribble")
	if errno == 0 {
		return harm("the reader can write")
	}
	must.Be(errno == syscall.EROFS, "the write got %v, not EROFS", errno)
	return cure("the write gets EROFS")
}

func readonlyIgnored(t *trial) Outcome {
	pod := t.pod("reader", "shared", caller.Volume{Mode: caller.ReadOnlyMany})
	t.cue(cue.Cue{Fault: cue.IgnoreReadonly})
	if t.mount(pod) == nil {
		must.Be(t.write(pod, "scribble") == 0, "the volume came out read-only after all")
		return harm("the reader can write")
	}
	publishes := t.calls(publish)
	must.Be(len(publishes) == 1 && publishes[0].Readonly, "the driver did not get one read-only publish: %v", publishes)
	must.Be(len(t.calls(unpublish)) == 1 && !t.mounted(t.kubelet.Target(pod)), "the writable mount was not undone")
	must.Do(t.kubelet.Delete(t.ctx, pod))
	return cure("publish fails, is undone")
}

// lun attaches a file to the node until the trial ends, as a storage system would.
func (t *trial) lun(file string) *os.File {
	device := must.Get(loop.Attach(file, false))
	context.AfterFunc(t.ctx, func() { device.Close() })
	return device
}

func oneLUNTwice(t *trial, kind caller.Volume) Outcome {
	first := t.pod("first", "first", kind)
	second := t.pod("second", "second", kind)
	lun := t.lun(t.rig.Backend.Image(first.Volume.ID))
	first.Volume.Device, second.Volume.Device = lun.Name(), lun.Name()
	must.Do(t.mount(first))
	must.Be(kind.Block || t.write(first, "data") == 0, "the first pod cannot write")
	err := t.mount(second)
	if err == nil {
		must.Be(os.SameFile(t.stat(first), t.stat(second)), "the pods have different disks")
		return harm("two pods share one disk")
	}
	t.expectCode(err, codes.Unavailable, "the second mount")
	must.Be(strings.Contains(err.Error(), "already backs volume "+first.Volume.ID), "the error does not name the first volume: %v", err)
	t.expectCode(t.mount(second), codes.Unavailable, "the repeat")
	must.Do(t.kubelet.Delete(t.ctx, second))
	second.Volume.Device = ""
	must.Do(t.mount(second))
	must.Be(t.mounted(t.kubelet.Target(first)) && !os.SameFile(t.stat(first), t.stat(second)), "the first pod has not kept its disk to itself")
	must.Be(kind.Block || t.read(first, "data") != "", "the first pod has lost its data")
	return cure("refused; first keeps it")
}

func (t *trial) stat(pod caller.Pod) os.FileInfo {
	return must.Get(os.Stat(t.kubelet.Target(pod)))
}

func deviceNotReady(t *trial) Outcome {
	pod := t.started(t.pod("db", "data", caller.Volume{FsType: "ext4"}))
	must.Be(t.write(pod, "old") == 0, "the pod cannot write")
	must.Do(t.kubelet.Delete(t.ctx, pod))
	blocks := must.Get(os.ReadFile(t.rig.Backend.Image(pod.Volume.ID)))
	// The device is there before its disk is, with a size of zero.
	file := t.rig.Path("lun")
	must.Do(os.WriteFile(file, nil, 0o600))
	lun := t.lun(file)
	pod.Volume.Device = lun.Name()
	mount := begin(func() error { return t.mount(pod) })
	t.wait("the driver to look, or the broker to wait", func() bool {
		return mount.done() || strings.Contains(t.driver.Output(), driver.NotReady) ||
			t.broker != nil && slices.ContainsFunc(t.running(stage), harness.Running.Queued)
	})
	must.Do(os.WriteFile(file, blocks, 0o600)) //nolint:gosec // the path is the rig's
	must.Do(loop.Rescan(lun))
	must.Do(mount.result())
	formats := len(t.calls(stage).Where(func(c calllog.Call) bool { return c.Formatted }))
	if formats > 1 && t.read(pod, "old") == "" {
		return harm("mkfs wipes the volume")
	}
	must.Be(formats == 1 && t.read(pod, "old") != "", "%d formats, or the data is gone", formats)
	return cure("waits; data is there")
}

func expandTooEarly(t *trial) Outcome {
	const small, large = 320 << 20, 1024 << 20
	pod := t.pod("db", "data", caller.Volume{FsType: "xfs", Size: small})
	lun := t.lun(t.rig.Backend.Image(pod.Volume.ID))
	pod.Volume.Device = lun.Name()
	must.Do(t.mount(pod))
	wanted := &csi.CapacityRange{RequiredBytes: large}
	must.Get(csi.NewControllerClient(t.conn).ControllerExpandVolume(t.ctx, &csi.ControllerExpandVolumeRequest{VolumeId: pod.Volume.ID, CapacityRange: wanted}))
	expand := func() error {
		_, err := csi.NewNodeClient(t.conn).NodeExpandVolume(t.ctx, &csi.NodeExpandVolumeRequest{
			VolumeId: pod.Volume.ID, VolumePath: t.kubelet.Target(pod), CapacityRange: wanted,
		})
		return err
	}
	err := expand()
	must.Do(loop.Rescan(lun))
	if err != nil {
		t.expectCode(err, codes.Unavailable, "the first expansion")
		must.Do(expand())
	}
	size := t.size(pod)
	if size <= small {
		return harm("OK, but still %d MiB", size>>20)
	}
	return cure("repeated; has %d MiB", size>>20)
}
