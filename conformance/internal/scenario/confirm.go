package scenario

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/loop"
)

func confirmScenarios() []Scenario {
	return []Scenario{
		{
			Name: "detach-does-nothing", Policy: "confirm", play: detachDoesNothing,
			Fault: "A detach answers OK, and the disk stays on the old node",
		},
		{
			Name: "expand-too-early", Policy: "confirm", needs: diskFilesystem("xfs"), play: expandTooEarly,
			Fault: "The driver grows a filesystem before the node has seen the larger disk, and answers OK",
		},
	}
}

func detachDoesNothing(t *trial) Outcome {
	t.addNode(nodeB, 0)
	volume := t.volume("data", caller.Volume{})
	t.must(t.attacher.Attach(t.ctx, volume, nodeA))
	t.cue(cue.Cue{Fault: cue.SkipWork, Method: detach, Times: 1})
	if err := t.attacher.Detach(t.ctx, volume, nodeA); err != nil {
		t.expectCode(err, codes.Unavailable, "the first detach")
		t.must(t.attacher.Detach(t.ctx, volume, nodeA))
	}
	if err := t.attacher.Attach(t.ctx, volume, nodeB); err != nil {
		t.expectAttached(volume, nodeA)
		return harm("the pod cannot move")
	}
	t.expectAttached(volume, nodeB)
	return cure("repeated; the pod moves")
}

func expandTooEarly(t *trial) Outcome {
	const small, large = 320 << 20, 1024 << 20
	pod := caller.Pod{Name: "db", Volume: t.volume("data", caller.Volume{FsType: "xfs", Size: small})}
	lun := t.lun(t.rig.Backend.Image(pod.Volume.ID))
	defer lun.Close()
	pod.Volume.Device = lun.Name()
	t.must(t.mount(pod))
	wanted := &csi.CapacityRange{RequiredBytes: large}
	_, err := csi.NewControllerClient(t.conn).ControllerExpandVolume(t.ctx, &csi.ControllerExpandVolumeRequest{VolumeId: pod.Volume.ID, CapacityRange: wanted})
	t.must(err)
	expand := func() error {
		_, err := csi.NewNodeClient(t.conn).NodeExpandVolume(t.ctx, &csi.NodeExpandVolumeRequest{
			VolumeId: pod.Volume.ID, VolumePath: t.kubelet.Target(pod), CapacityRange: wanted,
		})
		return err
	}
	err = expand()
	t.must(loop.Rescan(lun))
	if err != nil {
		t.expectCode(err, codes.Unavailable, "the first expansion")
		t.must(expand())
	}
	var fs unix.Statfs_t
	t.must(unix.Statfs(t.kubelet.Target(pod), &fs))
	size := int64(fs.Blocks) * fs.Frsize //nolint:gosec // far below 2^63
	if size <= small {
		return harm("OK, but still %d MiB", size>>20)
	}
	return cure("repeated; has %d MiB", size>>20)
}
