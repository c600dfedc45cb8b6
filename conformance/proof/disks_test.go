//go:build long

package proof

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
	"github.com/csiward/csiward/conformance/internal/loop"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// unprivileged runs the broker with no capability, as inject does.
func unprivileged(policies ...string) harness.BrokerSpec {
	return harness.BrokerSpec{
		Policies: policies, Metrics: true, Propagation: harness.HostToContainer,
		Wrapper: []string{"/usr/bin/env", "setpriv", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"},
	}
}

// newLUNNode returns a node with a broker that has the one policy, before a driver with the habits.
func newLUNNode(t *testing.T, policy, habits string) *node {
	t.Helper()
	n := newNode(t)
	n.must(unix.Mount("", n.Path(), "", unix.MS_SHARED, ""))
	n.startDriver(harness.DriverSpec{Propagation: harness.Bidirectional, Flags: []string{"--habits", habits}})
	n.startBroker(unprivileged(policy))
	n.connect()
	return n
}

// lun attaches the volume's image to the node, and names the device in its publish_context.
func (n *node) lun(volume *caller.Volume) *os.File {
	n.t.Helper()
	device, err := loop.Attach(n.Backend.Image(volume.ID), false)
	if err != nil {
		harnesstest.Skip(n.t, "needs loop devices: "+err.Error())
	}
	n.t.Cleanup(func() { device.Close() })
	volume.Device = device.Name()
	return device
}

func (n *node) formatExt4(device string) {
	n.t.Helper()
	mkfs, err := n.Start("mkfs", []string{"mkfs.ext4", "-q", "-F", device}, harness.NodeNamespace)
	n.must(err)
	n.must(mkfs.Wait(n.ctx))
}

func (n *node) expectUnavailable(err error, parts ...string) {
	n.t.Helper()
	if status.Code(err) != codes.Unavailable || !hasLine(err.Error(), parts...) {
		n.t.Fatalf("got %v, want UNAVAILABLE with %q", err, parts)
	}
}

func (n *node) expectNoDisk(pod caller.Pod) {
	n.t.Helper()
	target := n.kubelet.Target(pod)
	var file unix.Stat_t
	if mounted, err := mounts.At(target); err != nil || mounted || unix.Stat(target, &file) == nil && file.Mode&unix.S_IFMT == unix.S_IFBLK {
		n.t.Errorf("%s still shows the disk: %v", target, err)
	}
}

// expectReplay holds that the volume's calls, as cases, pass under the node's own config.
func (n *node) expectReplay(volume string) {
	n.t.Helper()
	cases := n.command("explain", volume, "-o", "cases")
	if text, passed := n.replay(n.broker.ConfigFile, cases); !passed {
		n.t.Errorf("the replay differs:\n%s\n%s", text, cases)
	}
}

func TestDiskcheckRefusesAnothersDiskHoweverItIsMounted(t *testing.T) {
	t.Parallel()
	ext4, raw := caller.Volume{FsType: "ext4"}, caller.Volume{Block: true}
	for name, c := range map[string]struct {
		habits        string
		first, second caller.Volume
	}{
		"staged":                  {"", ext4, ext4},
		"in a folder of a stage":  {"stageInSubdirectory", ext4, ext4},
		"with no stage":           {"noStage", ext4, ext4},
		"raw in a stage":          {"stageInSubdirectory", raw, raw},
		"raw beside a filesystem": {"", ext4, raw},
		"a filesystem beside raw": {"", raw, ext4},
		"raw by mknod":            {"deviceNode", raw, raw},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newLUNNode(t, "diskcheck", c.habits)
			first, second := caller.Pod{Name: "first", Volume: n.volume("first", c.first)}, caller.Pod{Name: "second", Volume: n.volume("second", c.second)}
			second.Volume.Device = n.lun(&first.Volume).Name()
			n.must(n.kubelet.Mount(n.ctx, first))
			n.expectUnavailable(n.kubelet.Mount(n.ctx, second), "already backs volume vol-first", "csiward release vol-second")
			n.expectNoDisk(second)
			n.expectHeld("vol-second")
			n.expectReplay("vol-second")
			n.command("release", "vol-second")
			n.expectUnavailable(n.kubelet.Mount(n.ctx, second), "already backs volume vol-first")
			// The first volume is as welcome as before.
			n.kubelet.Restart()
			n.must(n.kubelet.Mount(n.ctx, first))
			neighbour := caller.Pod{Name: "neighbour", Volume: first.Volume}
			n.must(n.kubelet.Mount(n.ctx, neighbour))
			for _, pod := range []caller.Pod{first, neighbour, second} {
				n.must(n.kubelet.Delete(n.ctx, pod))
			}
			// The device's number is free for another volume now.
			n.expectHeld()
			n.must(n.kubelet.Mount(n.ctx, second))
		})
	}
}

func TestDiskcheckLetsOneOfManyAtOnceHaveTheDisk(t *testing.T) {
	t.Parallel()
	n, ext4 := newLUNNode(t, "diskcheck", ""), caller.Volume{FsType: "ext4"}
	owner := n.volume("owner", ext4)
	n.formatExt4(n.lun(&owner).Name())
	n.cue(cue.Cue{Fault: cue.HangAfter, Method: stage})
	var results []func() error
	for i := range 6 {
		pod := caller.Pod{Name: fmt.Sprint("pod-", i), Volume: n.volume(fmt.Sprint("data-", i), ext4)}
		pod.Volume.Device = owner.Device
		results = append(results, begin(func() error { return n.kubelet.Mount(n.ctx, pod) }))
		n.wait("the mount", func() bool {
			mounted, err := mounts.At(n.kubelet.Staging(pod.Volume))
			n.must(err)
			return mounted
		})
	}
	n.cue()
	started := 0
	for _, result := range results {
		if err := result(); err == nil {
			started++
		} else {
			n.expectUnavailable(err, "already backs volume")
		}
	}
	if started != 1 {
		t.Errorf("%d pods got the disk", started)
	}
}

func TestDiskchecksWayOutWorks(t *testing.T) {
	t.Parallel()
	n, ext4 := newLUNNode(t, "diskcheck", ""), caller.Volume{FsType: "ext4"}
	first, second := caller.Pod{Name: "first", Volume: n.volume("first", ext4)}, caller.Pod{Name: "second", Volume: n.volume("second", ext4)}
	second.Volume.Device = n.lun(&first.Volume).Name()
	n.must(n.kubelet.Mount(n.ctx, first))
	staging := n.kubelet.Staging(second.Volume)
	n.expectUnavailable(n.kubelet.Mount(n.ctx, second), "unmount anything left at "+staging)
	n.lun(&second.Volume)
	n.must(mounts.Unmount(staging))
	n.command("release", second.Volume.ID)
	n.must(n.kubelet.Mount(n.ctx, second))
}

func TestDiskcheckRefusesTheNodesOwnDisk(t *testing.T) {
	t.Parallel()
	n := newLUNNode(t, "diskcheck", "")
	own := n.volume("own", caller.Volume{FsType: "ext4"})
	device := n.lun(&own).Name()
	n.formatExt4(device)
	n.must(mounts.Mount(device, n.Path("kubelet"), "ext4"))
	for name, kind := range map[string]caller.Volume{"filesystem": {FsType: "ext4"}, "raw": {Block: true}} {
		pod := caller.Pod{Name: name, Volume: n.volume(name, kind)}
		pod.Volume.Device = device
		n.expectUnavailable(n.kubelet.Mount(n.ctx, pod), "the node's own kubelet directory")
		n.expectNoDisk(pod)
	}
}

func TestDiskcheckLeavesFoldersOfOneFilesystemAlone(t *testing.T) {
	t.Parallel()
	n := newLUNNode(t, "diskcheck", "hostBind")
	pool := n.volume("pool", caller.Volume{})
	device := n.lun(&pool).Name()
	n.formatExt4(device)
	n.must(os.MkdirAll(n.Backend.Share(""), 0o750))
	n.must(mounts.Mount(device, n.Backend.Share(""), "ext4"))
	for _, name := range []string{"first", "second"} {
		pod := caller.Pod{Name: name, Volume: n.volume(name, caller.Volume{})}
		n.must(n.kubelet.Mount(n.ctx, pod))
		var fs unix.Statfs_t
		if n.must(unix.Statfs(n.kubelet.Target(pod), &fs)); fs.Type != unix.EXT4_SUPER_MAGIC {
			t.Fatal("the volume is no folder of the disk")
		}
	}
	if hasLine(n.metrics(), "csiward_decisions_total{", `policy="diskcheck"`) {
		t.Error("diskcheck had something to say")
	}
}

func TestDiskcheckKnowsAVolumeThatWasFormatted(t *testing.T) {
	t.Parallel()
	for fsType, size := range map[string]int64{"ext4": 16 << 20, "xfs": 320 << 20} {
		t.Run(fsType, func(t *testing.T) {
			t.Parallel()
			n := newLUNNode(t, "{use: diskcheck, settings: {identity: refuse}}", "")
			pod := caller.Pod{Name: "db", Volume: n.volume("data", caller.Volume{FsType: fsType, Size: size})}
			// The same filesystem comes back on another device.
			for range 2 {
				n.lun(&pod.Volume)
				n.must(n.kubelet.Mount(n.ctx, pod))
				n.must(n.kubelet.Delete(n.ctx, pod))
			}
			image := n.Backend.Image(pod.Volume.ID)
			n.must(os.Remove(image))
			n.must(os.WriteFile(image, nil, 0o600))
			n.must(os.Truncate(image, size))
			n.lun(&pod.Volume)
			n.expectUnavailable(n.kubelet.Mount(n.ctx, pod), "was formatted or is another disk")
			n.expectReplay(pod.Volume.ID)
			n.command("release", pod.Volume.ID)
			n.must(n.kubelet.Mount(n.ctx, pod))
		})
	}
}

func TestDiskcheckWaitsForADevicesLink(t *testing.T) {
	t.Parallel()
	n := newLUNNode(t, "{use: diskcheck, settings: {deviceKey: "+driver.DeviceKey+"}}", "")
	pod := caller.Pod{Name: "db", Volume: n.volume("data", caller.Volume{FsType: "ext4"})}
	device := n.lun(&pod.Volume).Name()
	n.formatExt4(device)
	links, err := os.MkdirTemp("/dev/shm", "by-id") //nolint:usetesting // only a path under /dev is awaited
	n.must(err)
	defer os.RemoveAll(links)
	pod.Volume.Device = filepath.Join(links, "disk")
	mount := begin(func() error { return n.kubelet.Mount(n.ctx, pod) })
	n.wait("the stage to wait", func() bool { return len(n.received().To(stage)) > 0 || n.queued() > 0 })
	n.must(os.Symlink(device, pod.Volume.Device))
	n.must(mount())
	if stages := n.received().To(stage); len(stages) != 1 || stages[0].Formatted || strings.Contains(n.driver.Output(), driver.NotReady) {
		t.Errorf("the driver looked too early: %+v", stages)
	}
}

func TestConfirmWaitsForARawDeviceToGrow(t *testing.T) {
	t.Parallel()
	n := newLUNNode(t, "confirm", "")
	pod := caller.Pod{Name: "db", Volume: n.volume("data", caller.Volume{Block: true})}
	lun := n.lun(&pod.Volume)
	n.must(n.kubelet.Mount(n.ctx, pod))
	n.must(os.Truncate(n.Backend.Image(pod.Volume.ID), 1<<30))
	n.expectUnavailable(n.expand(pod, 1<<30), "still has 16 MiB of the 1024 MiB")
	n.must(loop.Rescan(lun))
	n.must(n.expand(pod, 1<<30))
	n.expectReplay(pod.Volume.ID)
}

func (n *node) expand(pod caller.Pod, bytes int64) error {
	_, err := csi.NewNodeClient(n.conn).NodeExpandVolume(n.ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: pod.Volume.ID, VolumePath: n.kubelet.Target(pod), CapacityRange: &csi.CapacityRange{RequiredBytes: bytes},
	})
	return err
}
