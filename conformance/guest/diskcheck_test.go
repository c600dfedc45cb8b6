//go:build guest

package guest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
	"github.com/csiward/csiward/internal/wait"
)

// expectQuiet holds that over some rounds of probes no mount is reported, and that diskcheck has had nothing to say.
func (n *node) expectQuiet(volumes ...caller.Volume) {
	n.t.Helper()
	must(n.t, wait.Sleep(n.ctx, 2*reportLimit))
	if n.expectNoReport(volumes...); n.broker != nil && strings.Contains(n.broker.Output(), "policy=diskcheck action=") {
		n.t.Error("diskcheck raised a false alarm")
	}
}

func TestDiskSnapshotsWithOneUUIDAreVolumesOfTheirOwn(t *testing.T) {
	play(t, publishesDisks, func(n *node) {
		file, _ := n.image("group", "raw")
		group := sh(n.t, `truncate -s 1G "$1"; losetup -f --show "$1"`, file)
		create := func(name string, args ...string) string {
			return sh(n.t, `lvm() { command lvm "$@" -qq --devices "$device" --config 'activation{udev_sync=0 udev_rules=0 monitoring=0} backup{backup=0 archive=0}' >&2; }
				device=$1 group=$2 name=$3 && shift 3
				[ -e "/dev/$group" ] || lvm vgcreate "$group" "$device" 2>/dev/null
				lvm lvcreate -n "$name" "$@" 2>/run/lvm.log || { cat /run/lvm.log; exit 1; }
				readlink -f "/dev/$group/$name"`, append([]string{group, n.name, name}, args...)...)
		}
		var pods []*pod
		var volumes []caller.Volume
		for kind, size := range map[string]string{"ext4": "16M", "xfs": "300M"} {
			origin := n.running(n.volume(kind, caller.Volume{FsType: kind, Device: create(kind, "-L", size, n.name)}))
			// Each is taken of the live filesystem. One is mounted beside its origin, and one is used raw.
			clone := n.volume(kind+"-clone", caller.Volume{FsType: kind, Device: create(kind+"_clone", "-L", "100M", "-s", n.name+"/"+kind)})
			raw := n.volume(kind+"-raw", caller.Volume{Block: true, Device: create(kind+"_raw", "-L", "100M", "-s", n.name+"/"+kind)})
			if uuids := strings.Fields(sh(n.t, `blkid -p -s UUID -o value "$@"`, origin.Volume.Device, clone.Device)); len(uuids) != 2 || uuids[0] != uuids[1] {
				n.t.Fatalf("the UUIDs are %q", uuids)
			}
			pods, volumes = append(pods, origin, n.running(clone), n.running(raw)), append(volumes, origin.Volume, clone, raw)
		}
		for _, p := range pods {
			must(n.t, p.end(time.Minute))
			must(n.t, p.start(time.Minute))
		}
		n.expectQuiet(volumes...)
		for _, p := range pods {
			must(n.t, p.end(time.Minute))
		}
	})
}

func TestDiskWithTwoPathsIsOneDisk(t *testing.T) {
	play(t, stagesDisks, func(n *node) {
		server := n.target()
		volumes := []caller.Volume{server.offer("first", "ext4"), server.offer("second", "raw")}
		left, right := server.login("3260"), server.login("3261")
		var pods []*pod
		for i := range volumes {
			name := n.name + "-" + volumes[i].ID
			volumes[i].Device = mapDevice(n.t, name, "mpath-"+name, fmt.Sprintf("0 32768 multipath 0 0 1 1 round-robin 0 2 1 %s 1 %s 1", left[i], right[i]))
			pods = append(pods, n.running(volumes[i]))
		}
		sh(n.t, `for path; do echo offline >"/sys/class/block/${path#/dev/}/device/state"; done`, left...)
		must(n.t, n.timed("a write on the path that is left", time.Second, func() error { return pods[0].write(time.Minute) }))
		neighbour := n.pod("neighbour", volumes[0])
		must(n.t, neighbour.start(time.Minute))
		n.expectQuiet(volumes...)

		// A profile only reports it.
		astray := n.running(n.volume("astray", caller.Volume{Block: true, Device: right[0]}))
		if n.broker != nil && !strings.Contains(n.broker.Output(), "already backs volume first") {
			n.t.Error("a path of another volume's disk passed for a disk of its own")
		}
		for _, p := range append(pods, neighbour, astray) {
			must(n.t, p.end(time.Minute))
		}
	})
}

func TestDiskOfTheNodeIsFoundFromAContainer(t *testing.T) {
	for want, hostPID := range map[string]bool{"the node's own container storage": false, "the node's own /;": true} {
		rig, root := suite.LoneRig(t), "/dev/"+sh(t, `basename "$(readlink "/sys/dev/block/$(mountpoint -d /)")"`)
		n := &node{Rig: rig, t: t, ctx: t.Context()}
		driver, err := rig.StartDriver(n.ctx, harness.DriverSpec{Propagation: harness.Bidirectional})
		must(t, err)
		broker, err := rig.StartBroker(n.ctx, harness.BrokerSpec{
			Instances: []string{driver.Socket}, Policies: []string{"diskcheck"}, Propagation: harness.HostToContainer,
			Wrapper: suite.Sidecar(t, rig, hostPID, harnesstest.VolumeMount{From: "/etc/hosts", At: "/etc/hostname", File: true}),
		})
		must(t, err)
		pod := caller.Pod{Name: "astray", Volume: n.volume("astray", caller.Volume{Block: true, Device: root})}
		if err := caller.NewKubelet(broker.Socket, rig.Path("kubelet")).Mount(n.ctx, pod); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
