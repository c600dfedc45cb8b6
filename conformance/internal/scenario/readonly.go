package scenario

import (
	"slices"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/image"
)

// disk is a filesystem that the scenarios make real images of.
type disk struct {
	fsType      string
	size        int64 // the least that its mkfs takes
	skipJournal string
}

func readonlyScenarios() []Scenario {
	ext4, xfs := disk{"ext4", 16 << 20, "noload"}, disk{"xfs", 300 << 20, "norecovery"}
	var scenarios []Scenario
	for _, d := range []disk{ext4, xfs} {
		scenarios = append(scenarios, Scenario{
			Name: "mkfs-on-snapshot-" + d.fsType, Policy: "readonly", needs: diskFilesystem(d.fsType),
			Fault: "A reader-only volume restored from a snapshot is staged read-write, and the driver tries mkfs",
			play:  func(t *trial) Outcome { return mkfsOnSnapshot(t, d, caller.ReadOnlyMany) },
		}, Scenario{
			Name: "dirty-journal-" + d.fsType, Policy: "readonly", Settings: "{skipJournal: true}", needs: diskFilesystem(d.fsType),
			Fault: "A reader-only volume comes from the snapshot of a mounted filesystem",
			play:  func(t *trial) Outcome { return dirtyJournal(t, d) },
		})
	}
	return append(scenarios, Scenario{
		Name: "mkfs-on-writable-disk", Policy: "readonly", needs: diskFilesystem(ext4.fsType),
		Fault: "The driver tries mkfs on a reader-only volume whose device allows writes",
		play:  func(t *trial) Outcome { return mkfsOnSnapshot(t, ext4, caller.ReadWriteOnce) },
	}, Scenario{
		Name: "reader-can-write", Policy: "readonly", play: readerCanWrite,
		Fault: "A reader-only publish comes with readonly=false",
	}, Scenario{
		Name: "readonly-ignored", Policy: "readonly", play: readonlyIgnored,
		Fault: "The driver ignores readonly",
	})
}

// snapshot returns a snapshot of a filesystem that holds the file "old". A dirty one is taken while it is mounted.
func (t *trial) snapshot(d disk, dirty bool) string {
	author := caller.Pod{Name: "author", Volume: t.volume("origin", caller.Volume{FsType: d.fsType, Size: d.size})}
	t.must(t.mount(author))
	t.expect(t.write(author, "old") == 0, "the author cannot write")
	t.must(t.kubelet.Delete(t.ctx, author))
	if dirty {
		t.must(t.mount(author))
		t.expect(t.write(author, "recent") == 0, "the author cannot write")
	}
	reply, err := csi.NewControllerClient(t.conn).CreateSnapshot(t.ctx, &csi.CreateSnapshotRequest{Name: "nightly", SourceVolumeId: author.Volume.ID})
	t.must(err)
	return reply.GetSnapshot().GetSnapshotId()
}

// reader returns a reader-only pod on a restored volume. One created ReadOnlyMany gets a read-only device.
func (t *trial) reader(d disk, snapshot string, created csi.VolumeCapability_AccessMode_Mode) caller.Pod {
	volume := t.volume("restored", caller.Volume{FsType: d.fsType, Mode: created, Snapshot: snapshot})
	volume.Mode = caller.ReadOnlyMany
	return caller.Pod{Name: "reader", Volume: volume}
}

func (t *trial) checksum(volume caller.Volume) string {
	sum, err := image.Checksum(t.rig.Backend.Image(volume.ID))
	t.must(err)
	return sum
}

func (t *trial) stagesWith(volume caller.Volume, flag string) calllog.Calls {
	return t.calls(stage).ForVolume(volume.ID).Where(func(c calllog.Call) bool { return slices.Contains(c.MountFlags, flag) })
}

func mkfsOnSnapshot(t *trial, d disk, created csi.VolumeCapability_AccessMode_Mode) Outcome {
	pod := t.reader(d, t.snapshot(d, false), created)
	before := t.checksum(pod.Volume)
	t.cue(cue.Cue{Fault: cue.MisreadBlank})
	err := t.mount(pod)
	formatted := slices.ContainsFunc(t.calls(stage).ForVolume(pod.Volume.ID), func(c calllog.Call) bool { return c.Formatted })
	hasData := t.read(pod, "old") != ""
	t.must(t.kubelet.Delete(t.ctx, pod))
	changed := t.checksum(pod.Volume) != before
	switch {
	case formatted && err != nil:
		return harm("mkfs runs; pod is stuck")
	case formatted && changed && !hasData:
		return harm("mkfs wipes the volume")
	}
	t.must(err)
	t.expect(len(t.stagesWith(pod.Volume, "ro")) > 0, "ro did not reach the driver")
	t.expect(!formatted && !changed && hasData, "mkfs ran: %t; the image changed: %t; the data is there: %t", formatted, changed, hasData)
	return cure("no mkfs; same checksum")
}

func dirtyJournal(t *trial, d disk) Outcome {
	pod := t.reader(d, t.snapshot(d, true), caller.ReadOnlyMany)
	before := t.checksum(pod.Volume)
	if err := t.mount(pod); err != nil {
		t.expect(strings.Contains(err.Error(), "mounting /dev/loop"), "the stage failed, but not at its mount: %v", err)
		return harm("mount fails; pod is stuck")
	}
	t.expect(t.read(pod, "old") != "", "the snapshot's data is missing")
	skips := len(t.stagesWith(pod.Volume, d.skipJournal))
	t.expect(skips == 1, "%d stages had %s, not 1", skips, d.skipJournal)
	t.must(t.kubelet.Delete(t.ctx, pod))

	// Skipping the journal hides recent writes, so it must not happen by default.
	t.restartBroker("")
	err := t.mount(pod)
	t.expect(err != nil && strings.Contains(err.Error(), syscall.EROFS.Error()), "by default the stage got %v, not the mount's error", err)
	t.expect(len(t.stagesWith(pod.Volume, d.skipJournal)) == skips, "%s was sent by default", d.skipJournal)
	t.expect(t.checksum(pod.Volume) == before, "the image changed")
	return cure("mounts with %s", d.skipJournal)
}

func (t *trial) readerPod() caller.Pod {
	return caller.Pod{Name: "reader", Volume: t.volume("shared", caller.Volume{Mode: caller.ReadOnlyMany})}
}

func readerCanWrite(t *trial) Outcome {
	pod := t.readerPod()
	t.must(t.mount(pod))
	errno := t.write(pod, "scribble")
	if errno == 0 {
		return harm("the reader can write")
	}
	t.expect(errno == syscall.EROFS, "the write got %v, not EROFS", errno)
	return cure("the write gets EROFS")
}

func readonlyIgnored(t *trial) Outcome {
	pod := t.readerPod()
	t.cue(cue.Cue{Fault: cue.IgnoreReadonly})
	if t.mount(pod) == nil {
		t.expect(t.write(pod, "scribble") == 0, "the volume came out read-only after all")
		return harm("the reader can write")
	}
	publishes := t.calls(publish)
	t.expect(len(publishes) == 1 && publishes[0].Readonly, "the driver did not get one read-only publish: %v", publishes)
	t.expect(len(t.calls(unpublish)) == 1 && !t.mounted(t.kubelet.Target(pod)), "the writable mount was not undone")
	t.must(t.kubelet.Delete(t.ctx, pod))
	return cure("publish fails, is undone")
}
