//go:build guest

package guest

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/csiward/csiward/conformance/internal/caller"
)

// images makes the filesystems that disks start with. The ext4 has given up once, and still has that on record.
const images = `
modprobe -a dm-mod dm-snapshot dm-multipath dm-round-robin xfs iscsi_tcp sd_mod
mkdir -p /srv/disks/mount /run/lock/iscsi /run/tgtd && cd /srv/disks
iscsid
truncate -s 300M xfs && mkfs.xfs -q xfs
truncate -s 16M raw ext4 && mkfs.ext4 -q ext4
device=$(losetup -f --show ext4) && mount -o errors=remount-ro "$device" mount
echo scar >"/sys/fs/ext4/${device#/dev/}/trigger_fs_error"
if touch mount/file 2>/dev/null; then exit 1; fi
umount mount && losetup -d "$device"
debugfs -w -R 'ssv last_error_func ext4_journal_check_start' ext4
`

var imagesMade sync.Once

// image returns a new file with the filesystem of that kind, and a volume for it that lacks only its device.
func (n *node) image(id, kind string) (file string, _ caller.Volume) {
	n.t.Helper()
	imagesMade.Do(func() { sh(n.t, images) })
	file = "/srv/disks/" + n.name + "-" + id
	sh(n.t, `cp --sparse=always "/srv/disks/$1" "$2"`, kind, file)
	if kind == "raw" {
		return file, n.volume(id, caller.Volume{Block: true})
	}
	return file, n.volume(id, caller.Volume{FsType: kind})
}

// mapped is a disk of device-mapper's.
type mapped struct {
	caller.Volume
	t           *testing.T
	name, table string
}

func (n *node) mapped(id, kind string) mapped {
	n.t.Helper()
	file, volume := n.image(id, kind)
	d := mapped{Volume: volume, t: n.t, name: n.name + "-" + id}
	d.table = sh(n.t, `device=$(losetup -f --show "$1"); echo "0 $(blockdev --getsz "$device") linear $device 0"`, file)
	d.Device = mapDevice(n.t, d.name, "", d.table)
	return d
}

func mapDevice(t *testing.T, name, uuid, table string) string {
	t.Helper()
	return sh(t, `dmsetup --noudevsync create "$1" ${2:+--uuid "$2"} --table "$3"; echo "/dev/$(dmsetup info -c --noheadings -o blkdevname "$1")"`, name, uuid, table)
}

// during has all the disk's I/O fail while do runs.
func (d mapped) during(do func()) {
	d.t.Helper()
	const swap = `dmsetup load "$1" --table "$2"; dmsetup --noudevsync suspend --nolockfs "$1"; dmsetup --noudevsync resume "$1"`
	sh(d.t, swap, d.name, "0 "+strings.Fields(d.table)[1]+" error")
	do()
	sh(d.t, swap, d.name, d.table)
}

// target is an iSCSI server of the node's own.
type target struct {
	n         *node
	name, pid string
	luns      int
}

func (n *node) target() *target {
	n.t.Helper()
	imagesMade.Do(func() { sh(n.t, images) })
	s := &target{n: n, name: "iqn.2000-01.test:" + n.name}
	s.pid = sh(n.t, `tgtd -f -C "$1" --iscsi "portal=$2:3260" &>/dev/null & echo $!`, s.control(), n.address)
	n.t.Cleanup(s.kill)
	sh(n.t, `for _ in $(seq 100); do tgtadm -C "$1" --lld iscsi --op new --mode target --tid 1 -T "$2" && break; sleep 0.2; done
		tgtadm -C "$1" --lld iscsi --op bind --mode target --tid 1 -I ALL`, s.control(), s.name)
	return s
}

func (s *target) control() string { return strings.TrimPrefix(s.n.name, "node") }

func (s *target) kill() {
	if s.pid != "" {
		sh(s.n.t, `kill -9 "$1"`, s.pid)
	}
	s.pid = ""
}

// offer adds a LUN, and returns its volume without a device.
func (s *target) offer(id, kind string) caller.Volume {
	s.n.t.Helper()
	file, volume := s.n.image(id, kind)
	s.luns++
	sh(s.n.t, `tgtadm -C "$1" --lld iscsi --op new --mode logicalunit --tid 1 --lun "$2" -b "$3"`, s.control(), fmt.Sprint(s.luns), file)
	return volume
}

// login makes a session through a portal at that port, and returns its devices in the order of the LUNs.
func (s *target) login(port string) []string {
	s.n.t.Helper()
	devices := strings.Fields(sh(s.n.t, `
		[ "$4" = 3260 ] || tgtadm -C "$1" --lld iscsi --op new --mode portal --param "portal=$3:$4"
		exec 9>/run/iscsi-login.lock; flock 9 # iscsiadm cannot read a session that is half made
		iscsiadm -m node -T "$2" -p "$3:$4" -o new >/dev/null && iscsiadm -m node -T "$2" -p "$3:$4" --login >/dev/null
		session=$(iscsiadm -m session | sed -n "s/.*\[\([0-9]*\)\] $3:$4,.*/\1/p")
		for lun in $(seq "$5"); do
			for _ in $(seq 100); do
				disk=$(ls /sys/class/iscsi_session/session$session/device/target*/*:$lun/block 2>/dev/null) && [ -b "/dev/$disk" ] && echo "/dev/$disk" && break
				sleep 0.2
			done
		done`, s.control(), s.name, s.n.address, port, fmt.Sprint(s.luns)))
	if len(devices) != s.luns {
		s.n.t.Fatalf("%d LUNs came as %q", s.luns, devices)
	}
	return devices
}
