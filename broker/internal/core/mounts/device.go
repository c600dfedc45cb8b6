package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const blockDevices = "/sys/dev/block"

// Device is the block device of a raw block target.
type Device struct {
	// Bytes is 0 if it is lost, or if the broker has no /sys.
	Bytes uint64
	// Lost is set if it has been removed, or has no medium.
	Lost bool
}

// DeviceAt returns the zero Device unless the path is the node of a block device.
// It opens no device, and a node's own filesystem cannot hang.
func DeviceAt(path string, at PathState) Device {
	const sectorBytes = 512
	var node unix.Stat_t
	if at.Content != DeviceNode && (at.Top == nil || !at.Top.MayBeDeviceNode()) {
		return Device{}
	}
	if unix.Stat(path, &node) != nil || node.Mode&unix.S_IFMT != unix.S_IFBLK {
		return Device{}
	}
	number := uint64(node.Rdev) //nolint:unconvert // its type differs between systems
	size, err := os.ReadFile(fmt.Sprintf("%s/%d:%d/size", blockDevices, unix.Major(number), unix.Minor(number)))
	sectors, _ := strconv.ParseUint(strings.TrimSpace(string(size)), 10, 64)
	_, noSysfs := os.Stat(blockDevices)
	if node.Nlink == 0 || err == nil && sectors == 0 || errors.Is(err, fs.ErrNotExist) && noSysfs == nil {
		return Device{Lost: true}
	}
	return Device{Bytes: sectors * sectorBytes}
}
