//go:build guest

package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
	"github.com/csiward/csiward/internal/wait"
)

var (
	stagesDisks    = subject{driver: "ebs.csi.aws.com", profile: "aws-ebs", flags: []string{"--without=GET_VOLUME_HEALTH"}, contained: true}
	publishesDisks = subject{driver: "topolvm.io", profile: "topolvm", habits: "emptyStage", flags: stagesDisks.flags, contained: true}
)

// keepsWriting is an application that goes on after errors, until its filesystem takes no new file.
const keepsWriting = `for i in 1 2 3; do touch "$V/$i" || :; sync "$V/" || :; done; ! touch "$V/last"`

// givenUp is the condition of such a filesystem. An ext4 of Linux 6.1 can still be read.
func givenUp(t *testing.T, v caller.Volume) string {
	t.Helper()
	if v.FsType == "ext4" && strings.HasPrefix(sh(t, "uname -r"), "6.1.") {
		return "read-only"
	}
	return "failed"
}

func (n *node) running(v caller.Volume) *pod {
	n.t.Helper()
	p := n.pod(v.ID, v)
	must(n.t, p.start(time.Minute))
	return p
}

// health asks as kubelet does, and returns the statuses.
func (n *node) health(p *pod) string {
	n.t.Helper()
	conn, err := caller.Dial(n.broker.Socket)
	must(n.t, err)
	defer conn.Close()
	request := &csi.NodeGetVolumeHealthRequest{VolumeId: p.Volume.ID, StagingTargetPath: n.kubelet.Staging(p.Volume)}
	if !p.Volume.Block {
		request.VolumePublishPath = n.kubelet.Target(p.Pod)
	}
	reply, err := csi.NewNodeClient(conn).NodeGetVolumeHealth(n.ctx, request)
	must(n.t, err)
	return fmt.Sprint(reply.GetVolumeHealth().GetHealthStatuses())
}

// expectSick holds that status, doctor and the health call know of these pods' mounts, and status of no other.
func (n *node) expectSick(pods ...*pod) {
	n.t.Helper()
	if n.broker == nil {
		return
	}
	status, err := n.broker.Status(n.ctx)
	must(n.t, err)
	sick := status.Drivers[0].SickMounts
	diagnosis, err := n.broker.Command(n.ctx, "doctor")
	if len(sick) != len(pods) || (err == nil) != (len(pods) == 0) {
		n.t.Errorf("status has %+v, and doctor says:\n%s", sick, diagnosis)
	}
	for _, p := range pods {
		listed := slices.ContainsFunc(sick, func(m harness.SickMount) bool { return m.VolumeID == p.Volume.ID })
		if health := n.health(p); !listed || !strings.Contains(string(diagnosis), p.Volume.ID) || health == "[]" {
			n.t.Errorf("%s: its health is %s, status has %+v, and doctor says:\n%s", p.Name, health, sick, diagnosis)
		}
	}
}

// expectNoWriter holds that a new writer is refused for longer than a suspicion lasts, and could not have written without the broker.
func (n *node) expectNoWriter(v caller.Volume) {
	n.t.Helper()
	p := n.pod(v.ID+"-next", v)
	for range lateCalls + 1 {
		switch err := n.kubelet.Mount(n.ctx, p.Pod); {
		case n.broker == nil && err == nil && p.run(time.Minute) == nil:
			n.t.Errorf("%s can write", p.Name)
		case n.broker != nil && err == nil:
			n.t.Errorf("%s was not refused", p.Name)
		}
	}
	must(n.t, p.end(time.Minute))
}

func TestDiskFailsUnderDeviceMapper(t *testing.T) {
	for name, s := range map[string]subject{"staged": stagesDisks, "mounted by the publish": publishesDisks} {
		t.Run(name, func(t *testing.T) {
			play(t, s, func(n *node) {
				var pods []*pod
				since := time.Now()
				for _, kind := range []string{"ext4", "xfs"} {
					disk := n.mapped("on-"+kind, kind)
					p := n.running(disk.Volume)
					disk.during(func() { must(n.t, p.sh(time.Minute, keepsWriting)) })
					pods = append(pods, p)
				}
				// Only the disk's own default says that any error is the end, and nothing is written afterwards.
				strict := n.mapped("strict", "ext4")
				sh(n.t, `tune2fs -e remount-ro "$1"`, strict.Device)
				pods = append(pods, n.running(strict.Volume))
				raiseError(n.t, strict.Device)
				for _, p := range pods {
					n.expectReport(p.Volume, givenUp(n.t, p.Volume), since)
				}
				n.expectSick(pods...)
				n.restartBroker()
				for _, p := range pods {
					n.expectNoWriter(p.Volume)
					must(n.t, p.end(time.Minute))
					must(n.t, n.running(p.Volume).end(time.Minute)) // mounted anew, it works
				}
			})
		})
	}
}

func raiseError(t *testing.T, device string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), "trigger_fs_error"), []byte("test"), 0))
}

func TestDiskErrorsThatExt4SurvivesAreNoAlarm(t *testing.T) {
	play(t, stagesDisks, func(n *node) {
		scarred, corrupt, cutOff := n.mapped("scarred", "ext4"), n.mapped("corrupt", "ext4"), n.mapped("cut-off", "ext4")
		pods := []*pod{n.running(scarred.Volume), n.running(corrupt.Volume), n.running(cutOff.Volume)}
		raiseError(n.t, corrupt.Device)
		must(n.t, pods[2].sh(time.Minute, `sync -f "$V/"`))
		cutOff.during(func() {
			must(n.t, pods[2].sh(time.Minute, `! dd if="$V/$POD" of=/dev/null iflag=direct && ! ls "$V/lost+found"`))
		})

		// Once ext4 has written what it still has to, probes cost the disk nothing.
		must(n.t, pods[0].sh(time.Minute, `sync -f "$V/"`))
		must(n.t, wait.Sleep(n.ctx, time.Minute))
		const counters = `cat "/sys/class/block/${1#/dev/}/stat"`
		before := sh(n.t, counters, scarred.Device)
		must(n.t, wait.Sleep(n.ctx, 2*reportLimit))
		if after := sh(n.t, counters, scarred.Device); after != before {
			n.t.Errorf("the disk's counters went from %s to %s", before, after)
		}
		n.expectNoReport(scarred.Volume, corrupt.Volume, cutOff.Volume)
		n.restartBroker()
		n.expectSick()
		for _, p := range pods {
			if n.broker != nil && n.health(p) != "[]" {
				n.t.Errorf("%s is called sick", p.Name)
			}
			next := n.pod(p.Name+"-next", p.Volume)
			must(n.t, next.start(time.Minute))
			n.expectNoReport(p.Volume)
			must(n.t, next.end(time.Minute))
			must(n.t, p.end(time.Minute))
		}
	})
}

func TestDiskFailsUnderISCSI(t *testing.T) {
	// The initiator's default. Until then all I/O waits for the server.
	const replacementTimeout = 2 * time.Minute
	play(t, stagesDisks, func(n *node) {
		server := n.target()
		volumes := []caller.Volume{server.offer("unplugged", "ext4"), server.offer("on-ext4", "ext4"), server.offer("on-xfs", "xfs"), server.offer("on-raw", "raw")}
		var pods []*pod
		for i, device := range server.login("3260") {
			volumes[i].Device = device
			pods = append(pods, n.running(volumes[i]))
		}
		n.expectSick()

		since := time.Now()
		must(n.t, os.WriteFile(filepath.Join("/sys/class/block", filepath.Base(volumes[0].Device), "device/delete"), []byte("1"), 0))
		n.expectReport(volumes[0], "failed", since)
		n.expectNoWriter(volumes[0])
		n.expectNoReport(volumes[1:]...)

		since = time.Now()
		server.kill()
		for _, v := range volumes[1:] {
			n.expectReport(v, "unresponsive", since)
		}
		for _, p := range pods[1:3] {
			must(n.t, p.sh(2*replacementTimeout, keepsWriting))
		}
		for _, v := range volumes[1:] {
			n.awaitReport(v, "failed", since, replacementTimeout+reportLimit)
		}
		n.expectSick(pods...)
		n.expectNoWriter(volumes[1])
		n.expectNoWriter(volumes[2])
		for _, p := range pods {
			must(n.t, p.end(time.Minute))
		}
	})
}

// The filesystem is mounted and gives up past the broker, which therefore has no count of its errors to compare with.
func TestDiskFailsUnderAnAdoptedDriver(t *testing.T) {
	a := newAdopter(t)
	adopts, reason := harnesstest.KernelRedirects(t), "not-attached"
	if adopts {
		reason = ""
	}
	_, err := a.broker.AwaitReason(a.ctx, driver.Name, reason)
	must(t, err)
	n := &node{Rig: a.Rig, t: t, ctx: a.ctx, name: "adopted", kubelet: caller.NewKubelet(a.driver.Socket, a.Path("kubelet"))}
	n.kubelet.Driver = driver.Name
	disk := n.mapped("adopted-disk", "ext4")
	p := n.running(disk.Volume)
	disk.during(func() { must(t, p.sh(time.Minute, keepsWriting)) })
	diagnosis, _ := a.broker.Command(a.ctx, "doctor")
	err = a.kubelet.Mount(a.ctx, caller.Pod{Name: "next", Volume: disk.Volume})
	if strings.Contains(string(diagnosis), "has shut down") != adopts || strings.Contains(fmt.Sprint(err), "has shut down") != adopts {
		t.Errorf("a new writer got %v, and doctor says:\n%s", err, diagnosis)
	}
}
