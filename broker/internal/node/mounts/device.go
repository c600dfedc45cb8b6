package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/internal/wait"
)

// Device is what the kernel says of a block device.
type Device struct {
	// Bytes is 0 if it is lost, or if the broker has no /sys.
	Bytes uint64
	// Lost is set if it has been removed, or has no medium.
	Lost bool
	// A SCSI disk whose connection is lost is first Blocked, so that its I/O waits, and then Offline, so that it fails.
	Blocked, Offline bool
}

// DeviceAt returns the block device whose node is at the path, or without its size the one under an ext4 or XFS. It opens no device.
func DeviceAt(at PathState, answer Answer) Device {
	// Lustre has a number like a disk's, and no disk.
	if top := at.Top; at.ext4 != nil && top != nil && (top.Ext4() || top.FsType == "xfs") {
		d := Sys.Device(top.Device)
		// A size can come back, but a filesystem never gets a removed disk again.
		d.Bytes, d.Lost = 0, d.Lost && Sys.read(top.Device, "size") == ""
		return d
	}
	node, known := at.Node()
	if !known {
		node = answer.Node
	}
	if node.Device == "" || node.Removed {
		return Device{Lost: node.Removed}
	}
	return Sys.Device(node.Device)
}

// Node returns the node of a block device that is at the path, if there is one. It
// touches no mount, so it does not know a bound node that the kernel has not named.
func (p PathState) Node() (node prober.Node, known bool) {
	switch top := p.Top; {
	case p.Content == DeviceNode:
		return p.node, true
	case top == nil || !mayBeDeviceNode(top.FsType, top.root):
		return node, true
	default:
		node = kernelNode(top.FsType, top.root)
		return node, node != prober.Node{}
	}
}

// kernelNode knows the nodes that the kernel itself has made in /dev by their names.
func kernelNode(fsType, root string) prober.Node {
	if fsType != "devtmpfs" {
		return prober.Node{}
	}
	if strings.HasSuffix(root, "//deleted") {
		return prober.Node{Removed: true}
	}
	number, _ := os.ReadFile("/sys/class/block/" + strings.ReplaceAll(root[1:], "/", "!") + "/dev") // another name reads as empty
	return prober.Node{Device: strings.TrimSpace(string(number))}
}

// DeviceUnderDev returns the block device that a path under /dev leads to, or "".
func (t *Table) DeviceUnderDev(path string) string {
	node, _ := wait.Guarded(t.guard, path, lookTimeout, func() (prober.Node, error) {
		var stat unix.Stat_t
		err := unix.Stat(path, &stat)
		return prober.NodeOf(&stat), err
	})
	return node.Device
}

// DeviceOf returns the device of the filesystem that a file or a directory is on, or "".
func (t *Table) DeviceOf(path string) (device string) {
	deadline := time.Now().Add(lookTimeout)
	path, err := filepath.Abs(path)
	if err != nil {
		return ""
	}
	resolved, err := wait.Guarded(t.guard, path, lookTimeout, func() (string, error) { return withoutLinks(path) })
	if err != nil {
		return ""
	}
	_ = t.search(deadline, func(_ *reading, x *index) { // without a table there is no device
		if l := x.covering(resolved); l != nil {
			device = l.device
		}
	})
	return device
}

// RootDevice returns the device of the first process's root, or "". That is the node's, unless the broker has a PID namespace of its own.
func (t *Table) RootDevice() string {
	device, _ := wait.Guarded(t.guard, firstMountInfo, lookTimeout, func() (string, error) { return rootDevice(), nil })
	return device
}

const firstMountInfo = "/proc/1/mountinfo"

var rootDevice = sync.OnceValue(func() string {
	text, _ := os.ReadFile(firstMountInfo) // it needs no privilege
	x := newIndex()
	x.apply(changesIn(string(text), x))
	return Snapshot{x}.Covering("/").Device
})

// Shown is a mount that shows a block device, or may.
type Shown struct {
	// Points has more than one where the mount's directory is visible at several paths.
	Points []string
	// MaybeNode is set for a bind out of /dev or of a tmpfs, of which [PathState.Node] or a probe has the last word.
	MaybeNode, InDev bool
}

// Moment stands for the mounts that the table has had so far. The zero value is before all.
type Moment uint64

// OfDevice returns the mounts of the device's whole filesystem, and those that may show its node.
// It may leave out those that were there at an earlier moment.
func (t *Table) OfDevice(device string, after Moment) (found []Shown, now Moment, err error) {
	var lines []*line
	err = t.search(time.Now().Add(lookTimeout), func(_ *reading, x *index) { lines, now = x.showing(device, after), x.now })
	lines = slices.DeleteFunc(lines, func(l *line) bool {
		named := l.kernelNode()
		return named.Removed || named.Device != "" && named.Device != device
	})
	at := map[string]int{}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range lines {
		location := t.index.location(l)
		if _, seen := at[location]; !seen {
			at[location] = len(found)
			found = append(found, Shown{MaybeNode: l.root != "/", InDev: l.fsType == "devtmpfs"})
		}
		shown := &found[at[location]]
		shown.Points = append(shown.Points, l.point)
	}
	return found, now, err
}

// kernelNode asks sysfs once. If the name passes to another device, this bind keeps a removed node, which is no device's.
func (l *line) kernelNode() prober.Node {
	if l.node.Load() == nil {
		l.node.Store(new(kernelNode(l.fsType, l.root)))
	}
	return *l.node.Load()
}

// Sysfs is a directory with an entry for each block device, under its major:minor.
type Sysfs string

// Sys is the kernel's.
const Sys Sysfs = "/sys/dev/block"

// read does not clean the path, since ".." must follow the device's link.
func (s Sysfs) read(device, file string) string {
	text, _ := os.ReadFile(string(s) + "/" + device + "/" + file) // a device that has gone reads as empty
	return strings.TrimSpace(string(text))
}

// Device returns the device with this number.
func (s Sysfs) Device(number string) Device {
	const sectorBytes = 512
	size, err := os.ReadFile(filepath.Join(string(s), number, "size"))
	sectors, _ := strconv.ParseUint(strings.TrimSpace(string(size)), 10, 64)
	state := s.read(number, "device/state")
	return Device{
		Bytes: sectors * sectorBytes, Lost: err == nil && sectors == 0 || errors.Is(err, fs.ErrNotExist) && s.shown(),
		Blocked: state == "blocked", Offline: strings.HasSuffix(state, "offline"),
	}
}

// shown is false in a container that has no sysfs, or whose runtime hides this part under an empty folder.
func (s Sysfs) shown() bool {
	devices, _ := os.ReadDir(string(s))
	return len(devices) > 0
}

// Ways returns the device and all others that lead to the same disk: a multipath device, and each of its paths.
func (s Sysfs) Ways(device string) []string {
	for _, upper := range append(s.linked(device, "holders"), device) {
		if strings.HasPrefix(s.read(upper, "dm/uuid"), "mpath-") {
			return append(s.linked(upper, "slaves"), upper)
		}
	}
	return []string{device}
}

// linked returns the devices that this one is made from (slaves), or that are made from it (holders).
func (s Sysfs) linked(device, how string) (devices []string) {
	links, _ := os.ReadDir(filepath.Join(string(s), device, how))
	for _, link := range links {
		if other := s.read(device, how+"/"+link.Name()+"/dev"); other != "" {
			devices = append(devices, other)
		}
	}
	return devices
}

// RestsOn reports whether upper is the device lower, or is made from it by partitions, LVM, RAID or encryption.
func (s Sysfs) RestsOn(upper, lower string) bool {
	if upper == lower {
		return true
	}
	if s.read(upper, "partition") != "" {
		disk := s.read(upper, "../dev")
		return disk != "" && s.RestsOn(disk, lower)
	}
	return slices.ContainsFunc(s.linked(upper, "slaves"), func(part string) bool { return s.RestsOn(part, lower) })
}
