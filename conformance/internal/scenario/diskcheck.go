package scenario

import (
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/loop"
)

func diskcheckScenarios() []Scenario {
	return []Scenario{
		{
			Name: "one-lun-twice", Policy: "diskcheck", needs: diskFilesystem("ext4"),
			Fault: "Two volumes get one LUN, so both stages mount one disk",
			play:  func(t *trial) Outcome { return oneLUNTwice(t, caller.Volume{FsType: "ext4"}) },
		},
		{
			Name: "one-lun-twice-block", Policy: "diskcheck", needs: []need{loopDevices},
			Fault: "Two raw block volumes get one LUN",
			play:  func(t *trial) Outcome { return oneLUNTwice(t, caller.Volume{Block: true}) },
		},
		{
			Name: "device-not-ready", Policy: "diskcheck", Settings: "{deviceKey: " + driver.DeviceKey + "}", needs: diskFilesystem("ext4"),
			Fault: "A disk becomes ready between the driver's look for a filesystem and its mkfs",
			play:  deviceNotReady,
		},
	}
}

// lun attaches a file to the node, as a storage system would. The caller closes the device.
func (t *trial) lun(file string) *os.File {
	device, err := loop.Attach(file, false)
	t.must(err)
	return device
}

func oneLUNTwice(t *trial, kind caller.Volume) Outcome {
	first := caller.Pod{Name: "first", Volume: t.volume("first", kind)}
	second := caller.Pod{Name: "second", Volume: t.volume("second", kind)}
	lun := t.lun(t.rig.Backend.Image(first.Volume.ID))
	defer lun.Close()
	first.Volume.Device, second.Volume.Device = lun.Name(), lun.Name()
	t.must(t.mount(first))
	t.expect(kind.Block || t.write(first, "data") == 0, "the first pod cannot write")
	err := t.mount(second)
	if err == nil {
		t.expect(os.SameFile(t.stat(first), t.stat(second)), "the pods have different disks")
		return harm("two pods share one disk")
	}
	t.expectCode(err, codes.Unavailable, "the second mount")
	t.expect(strings.Contains(err.Error(), "already backs volume "+first.Volume.ID), "the error does not name the first volume: %v", err)
	t.expectCode(t.mount(second), codes.Unavailable, "the repeat")
	t.must(t.kubelet.Delete(t.ctx, second))
	second.Volume.Device = ""
	t.must(t.mount(second))
	t.expect(t.mounted(t.kubelet.Target(first)) && !os.SameFile(t.stat(first), t.stat(second)), "the first pod has not kept its disk to itself")
	t.expect(kind.Block || t.read(first, "data") != "", "the first pod has lost its data")
	return cure("refused; first keeps it")
}

func (t *trial) stat(pod caller.Pod) os.FileInfo {
	info, err := os.Stat(t.kubelet.Target(pod))
	t.must(err)
	return info
}

func deviceNotReady(t *trial) Outcome {
	pod := caller.Pod{Name: "db", Volume: t.volume("data", caller.Volume{FsType: "ext4"})}
	t.must(t.mount(pod))
	t.expect(t.write(pod, "old") == 0, "the pod cannot write")
	t.must(t.kubelet.Delete(t.ctx, pod))
	blocks, err := os.ReadFile(t.rig.Backend.Image(pod.Volume.ID))
	t.must(err)
	// The device is there before its disk is, with a size of zero.
	file := t.rig.Path("lun")
	t.must(os.WriteFile(file, nil, 0o600))
	lun := t.lun(file)
	defer lun.Close()
	pod.Volume.Device = lun.Name()
	mount := begin(func() error { return t.mount(pod) })
	t.wait("the driver to look, or the broker to wait", func() bool {
		return mount.done() || strings.Contains(t.driver.Output(), driver.NotReady) ||
			t.broker != nil && slices.ContainsFunc(t.running(stage), harness.Running.Queued)
	})
	t.must(os.WriteFile(file, blocks, 0o600)) //nolint:gosec // the path is the rig's
	t.must(loop.Rescan(lun))
	t.must(mount.result())
	formats := len(t.calls(stage).Where(func(c calllog.Call) bool { return c.Formatted }))
	if formats > 1 && t.read(pod, "old") == "" {
		return harm("mkfs wipes the volume")
	}
	t.expect(formats == 1 && t.read(pod, "old") != "", "%d formats, or the data is gone", formats)
	return cure("waits; data is there")
}
