package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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
}

// DeviceAt returns the zero Device unless the path is the node of a block device. It opens no device.
func DeviceAt(at PathState, answer Answer) Device {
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

// DeviceOf returns the device of the filesystem that a directory is on, or "".
func (t *Table) DeviceOf(dir string) (device string) {
	deadline := time.Now().Add(lookTimeout)
	dir, err := filepath.Abs(dir)
	if err != nil {
		return ""
	}
	inside, err := t.resolve(filepath.Join(dir, "any"), deadline)
	if err != nil {
		return ""
	}
	_ = t.search(deadline, func(_ *reading, x *index) { // without a table there is no device
		if l := x.covering(filepath.Dir(inside)); l != nil {
			device = l.device
		}
	})
	return device
}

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
	_, noSysfs := os.Stat(string(s))
	return Device{Bytes: sectors * sectorBytes, Lost: err == nil && sectors == 0 || errors.Is(err, fs.ErrNotExist) && noSysfs == nil}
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
	parts, _ := os.ReadDir(filepath.Join(string(s), upper, "slaves"))
	for _, part := range parts {
		if device := s.read(upper, "slaves/"+part.Name()+"/dev"); device != "" && s.RestsOn(device, lower) {
			return true
		}
	}
	return false
}
