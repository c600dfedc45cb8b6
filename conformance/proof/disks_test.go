//go:build long

package proof

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

func (n *node) formatExt4(device string, options ...string) {
	n.t.Helper()
	mkfs, err := n.Start("mkfs", append([]string{"mkfs.ext4", "-q", "-F", device}, options...), harness.NodeNamespace)
	n.must(err)
	n.must(mkfs.Wait(n.ctx))
}

func (n *node) expectUnavailable(err error, parts ...string) {
	n.t.Helper()
	if status.Code(err) != codes.Unavailable || !hasLine(err.Error(), parts...) {
		n.t.Fatalf("got %v, want UNAVAILABLE with %q", err, parts)
	}
}

// expectNoTeardown holds that the driver had no occasion to log out of a LUN.
func (n *node) expectNoTeardown() {
	n.t.Helper()
	if calls := append(n.received().To(unstage), n.received().To(unpublish)...); len(calls) > 0 {
		n.t.Errorf("the driver was sent %+v", calls)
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
			n.expectUnavailable(n.kubelet.Mount(n.ctx, second), "already backs volume vol-first", "csiward bypass on --volume vol-second")
			n.expectReplay("vol-second")
			for range 4 { // a proof outlasts the three calls of a suspicion
				n.expectUnavailable(n.kubelet.Mount(n.ctx, second), "already backs volume vol-first")
			}
			n.expectNoTeardown()
			// The first volume is as welcome as before.
			n.kubelet.Restart()
			n.must(n.kubelet.Mount(n.ctx, first))
			neighbour := caller.Pod{Name: "neighbour", Volume: first.Volume}
			n.must(n.kubelet.Mount(n.ctx, neighbour))
			for _, pod := range []caller.Pod{first, neighbour, second} {
				n.must(n.kubelet.Delete(n.ctx, pod))
			}
			// The device's number is free for another volume now.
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
	n.expectUnavailable(n.kubelet.Mount(n.ctx, second), "unmount "+staging)
	n.lun(&second.Volume)
	n.must(mounts.Unmount(staging))
	n.must(n.kubelet.Mount(n.ctx, second))
}

func TestDiskcheckGivesADevicesNumberToTheNextVolume(t *testing.T) {
	for name, kind := range map[string]caller.Volume{"filesystem": {FsType: "ext4"}, "raw": {Block: true}} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutBroker(t, withHabits(""), unprivileged("diskcheck"), func(n *node) {
				again := n.Path("kubelet-again")
				n.must(os.Mkdir(again, 0o750))
				n.must(mounts.Mount(n.Path("kubelet"), again, "", "bind"))
				owner := n.volume("owner", kind)
				n.lun(&owner)
				for i, teardown := range []*caller.Kubelet{n.kubelet, n.kubelet.Via(n.driver.Socket), n.kubelet} {
					pod := n.newPod(fmt.Sprint("db-", i), kind)
					pod.Volume.Device = owner.Device
					n.must(n.mount(pod))
					if !n.isMounted(strings.Replace(n.kubelet.Target(pod), n.Path("kubelet"), again, 1)) {
						n.t.Fatal("the mount does not show at the second path")
					}
					n.must(teardown.Delete(n.ctx, pod))
				}
				if n.broker != nil && hasLine(n.metrics(), "csiward_decisions_total{", `policy="diskcheck"`) {
					n.t.Error("diskcheck had something to say")
				}
			})
		})
	}
}

func TestAProfileOnlyReportsTwoVolumesOnOneDisk(t *testing.T) {
	const name = "driver.longhorn.io"
	withAndWithoutBroker(t, harness.DriverSpec{Flags: []string{"--name", name}}, unprivileged("{profile: auto}"), func(n *node) {
		n.kubelet.Driver = name
		first, second := n.newPod("first", caller.Volume{FsType: "ext4"}), n.newPod("second", caller.Volume{FsType: "ext4"})
		second.Volume.Device = n.lun(&first.Volume).Name()
		n.must(n.mount(first))
		n.must(n.mount(second))
		if n.expectNoTeardown(); n.broker != nil {
			n.wait("the report", func() bool { return hasLine(n.broker.Output(), "action=report", "already backs volume vol-first") })
		}
	})
}

func TestG4NothingIsUndoneWhoseDiskAnotherVolumeShows(t *testing.T) {
	ext4, raw := caller.Volume{FsType: "ext4"}, caller.Volume{Block: true}
	for name, c := range map[string]struct {
		habits, fails string
		first, second caller.Volume
		unrecorded    bool
	}{
		"a filesystem":                      {"noStage", publish, ext4, ext4, false},
		"raw":                               {"", publish, raw, raw, false},
		"a stage beside raw":                {"", stage, raw, ext4, false},
		"raw by mknod":                      {"deviceNode", publish, raw, raw, false},
		"a filesystem from past the broker": {"noStage", publish, ext4, ext4, true},
		"raw from past the broker":          {"", publish, raw, raw, true},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutBroker(t, withHabits(c.habits), unprivileged("rollback"), func(n *node) {
				first, second, alone := n.newPod("first", c.first), n.newPod("second", c.second), n.newPod("alone", c.second)
				second.Volume.Device = n.lun(&first.Volume).Name()
				n.lun(&alone.Volume)
				kubelet := n.kubelet
				if c.unrecorded {
					kubelet = kubelet.Via(n.driver.Socket)
				}
				n.must(kubelet.Mount(n.ctx, first))
				failOnce := func(pod caller.Pod) {
					if n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: c.fails, Times: 1}); n.mount(pod) == nil {
						n.t.Fatal("the mount did not fail")
					}
				}
				failOnce(second)
				if n.broker != nil {
					n.expectReplay(second.Volume.ID)
				}
				n.must(n.mount(second))
				n.expectNoTeardown()
				failOnce(alone)
				if undos := len(n.received().To(unstage)) + len(n.received().To(unpublish)); (undos == 1) != (n.broker != nil) {
					n.t.Errorf("a volume with a disk of its own had %d undos", undos)
				}
			})
		})
	}
}

// openers returns a function that lists the processes which have opened the root of the filesystem at dir.
func (n *node) openers(dir string) func() (pids []int) {
	fd, err := unix.FanotifyInit(unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY)
	if err != nil {
		harnesstest.Skip(n.t, "needs fanotify: "+err.Error())
	}
	events := os.NewFile(uintptr(fd), "fanotify")
	n.t.Cleanup(func() { events.Close() })
	n.must(unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_OPEN|unix.FAN_ONDIR, unix.AT_FDCWD, dir))
	return func() (pids []int) {
		for raw := make([]byte, unix.FAN_EVENT_METADATA_LEN); ; {
			if _, err := unix.Read(fd, raw); err != nil {
				return pids
			}
			var event unix.FanotifyEventMetadata
			_, err := binary.Decode(raw, binary.NativeEndian, &event)
			n.must(errors.Join(err, unix.Close(int(event.Fd))))
			pids = append(pids, int(event.Pid))
		}
	}
}

func TestOnlyAProbeAsksAFilesystemAboutItsDisk(t *testing.T) {
	for mode, probes := range map[string]bool{"observe": false, "enforce": true} {
		t.Run(mode, func(t *testing.T) {
			withAndWithoutBroker(t, withHabits(""), unprivileged("{use: diskcheck, mode: "+mode+"}"), func(n *node) {
				pod := n.newPod("db", caller.Volume{FsType: "xfs", Size: 320 << 20})
				n.lun(&pod.Volume)
				n.must(n.mount(pod))
				openers := n.openers(n.kubelet.Staging(pod.Volume))
				n.must(n.mount(caller.Pod{Name: "neighbour", Volume: pod.Volume}))
				pids := openers()
				if probed := probes && n.broker != nil; (len(pids) > 0) != probed || probed && slices.Contains(pids, n.servingPID()) {
					n.t.Errorf("the mount was opened by %v, and the broker is %d", pids, n.servingPID())
				}
				if n.broker == nil {
					return
				}
				// Only statfs knows the filesystem's size, and the device's needs no touch.
				if facts := n.command("explain", pod.Volume.ID, "-o", "cases"); strings.Contains(facts, "filesystemSize") != probes || !hasLine(facts, "size: 335544320") {
					n.t.Errorf("the policy was told:\n%s", facts)
				}
			})
		})
	}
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
		n.expectNoTeardown()
	}
}

func TestDiskcheckFindsTheNodesDiskFromAContainer(t *testing.T) {
	t.Parallel()
	n := newLUNNode(t, "diskcheck", "")
	own, other := n.volume("own", caller.Volume{Block: true}), n.volume("other", caller.Volume{Block: true})
	n.formatExt4(n.lun(&own).Name())
	n.lun(&other)
	root := suite.Dir(t)
	n.must(mounts.Mount(own.Device, root, "ext4"))
	t.Cleanup(func() { n.must(unix.Unmount(root, unix.MNT_DETACH)) })
	hostname := harnesstest.VolumeMount{From: filepath.Join(root, "hostname"), At: "/etc/hostname", File: true}
	n.must(os.WriteFile(hostname.From, nil, 0o600))
	n.must(n.broker.Stop(n.ctx))
	n.startBroker(harness.BrokerSpec{Policies: []string{"diskcheck"}, Propagation: harness.HostToContainer, Wrapper: suite.Sidecar(t, n.Rig, false, hostname)})
	n.connect()
	n.expectUnavailable(n.kubelet.Mount(n.ctx, caller.Pod{Name: "wrong", Volume: own}), "the node's own container storage")
	n.must(n.kubelet.Mount(n.ctx, caller.Pod{Name: "right", Volume: other}))
}

func TestADiskThatThePublishMountsIsSeenToTurnReadOnly(t *testing.T) {
	t.Parallel()
	n := newLUNNode(t, quickHealth, "emptyStage")
	pod := n.newPod("db", caller.Volume{FsType: "ext4"})
	n.lun(&pod.Volume)
	n.must(n.mount(pod))
	n.must(n.kubelet.Mount(n.ctx, pod))
	n.must(unix.Mount("", n.kubelet.Target(pod), "", unix.MS_REMOUNT|unix.MS_RDONLY, "")) // as an error leaves it up to Linux 5.15
	n.awaitSick(1, "read-only")
}

// Kubelet names no target for raw block, and as the stage the folder in which it has bound the device itself.
func TestTheHealthOfRawBlockNeedsNoTarget(t *testing.T) {
	for name, c := range map[string]struct {
		habits     string
		unrecorded bool
	}{"bound": {"trustMount", false}, "by mknod": {"deviceNode", false}, "from past the broker": {"trustMount", true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newLUNNode(t, "health", c.habits)
			n.restartDriver(harness.DriverSpec{Flags: append(withHabits(c.habits).Flags, "--without=GET_VOLUME_HEALTH")})
			pod, kubelet := n.newPod("db", caller.Volume{Block: true, Size: 16 << 20}), n.kubelet
			device, folder := n.lun(&pod.Volume), n.Path("kubelet/plugins/kubernetes.io/csi/volumeDevices", pod.Volume.ID, "dev")
			health := func() string {
				reply, err := csi.NewNodeClient(n.conn).NodeGetVolumeHealth(n.ctx, &csi.NodeGetVolumeHealthRequest{VolumeId: pod.Volume.ID, StagingTargetPath: folder})
				return fmt.Sprint(status.Code(err), reply.GetVolumeHealth().GetHealthStatuses())
			}
			if got := health(); got != "NotFound []" {
				t.Errorf("before its publish: %s", got)
			}
			if c.unrecorded {
				kubelet = kubelet.Via(n.driver.Socket)
			}
			n.must(kubelet.Mount(n.ctx, pod))
			n.must(errors.Join(os.MkdirAll(folder, 0o750), os.WriteFile(filepath.Join(folder, pod.Name), nil, 0o600)))
			n.must(mounts.Mount(n.kubelet.Target(pod), filepath.Join(folder, pod.Name), "", "bind"))
			if got := health(); got != "OK []" {
				t.Errorf("while it is well: %s", got)
			}
			n.must(errors.Join(os.Truncate(n.Backend.Image(pod.Volume.ID), 0), loop.Rescan(device)))
			if got := health(); !strings.Contains(got, "INACCESSIBLE") {
				t.Errorf("once it is lost: %s", got)
			}
			if hasLine(n.broker.Output(), "level=INFO", "action=reject") || strings.Contains(n.command("status"), "NOT_FOUND") {
				t.Error("the first answer was taken for a fault")
			}
		})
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

func TestConfirmPassesAFullSizeFilesystemWithManyInodes(t *testing.T) {
	const size = 2 << 30
	withAndWithoutBroker(t, withHabits(""), unprivileged("{use: confirm, settings: {for: 5m}}"), func(n *node) {
		for name, blocks := range map[string]string{"full": "2G", "half": "1G"} {
			pod := n.newPod(name, caller.Volume{FsType: "ext4", Size: size})
			n.formatExt4(n.lun(&pod.Volume).Name(), "-i", "1024", "-I", "256", "-E", "lazy_journal_init=1", blocks)
			pod.Volume.MountFlags = []string{"noinit_itable"}
			n.must(n.mount(pod))
			if err := n.expand(pod, size); name == "half" && n.broker != nil {
				n.expectUnavailable(err, "of the 2048 MiB")
			} else {
				n.must(err)
			}
		}
	})
}

func TestConfirmLetsGoOfAVolumeThatNeverGrowsUnlessItIsGivenATime(t *testing.T) {
	for policy, ordered := range map[string]bool{"confirm": false, "{use: confirm, settings: {for: 1h}}": true} {
		t.Run(fmt.Sprint("ordered=", ordered), func(t *testing.T) {
			withAndWithoutBroker(t, withHabits(""), unprivileged(policy), func(n *node) {
				pod := n.newPod("db", caller.Volume{Block: true})
				n.lun(&pod.Volume)
				n.must(n.mount(pod))
				failed := 0
				for failed < 5 && n.expand(pod, 1<<30) != nil {
					failed++
				}
				if brokered := n.broker != nil; (failed > 0) != brokered || (failed > 3) != (brokered && ordered) {
					n.t.Errorf("%d expansions failed", failed)
				}
			})
		})
	}
}

func (n *node) expand(pod caller.Pod, bytes int64) error {
	_, err := csi.NewNodeClient(n.conn).NodeExpandVolume(n.ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: pod.Volume.ID, VolumePath: n.kubelet.Target(pod), CapacityRange: &csi.CapacityRange{RequiredBytes: bytes},
	})
	return err
}
