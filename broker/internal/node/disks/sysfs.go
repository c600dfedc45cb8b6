package disks

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// sysfs is a directory with an entry for each block device, under its major:minor.
type sysfs string

const sys sysfs = "/sys/dev/block"

const sectorBytes = 512

// read does not clean the path, since ".." must follow the device's link.
func (s sysfs) read(device, file string) string {
	text, _ := os.ReadFile(string(s) + "/" + device + "/" + file) // a device that has gone reads as empty
	return strings.TrimSpace(string(text))
}

func (s sysfs) size(device string) int64 {
	sectors, _ := strconv.ParseInt(s.read(device, "size"), 10, 64)
	return sectors * sectorBytes
}

// restsOn reports whether upper is the device lower, or is made from it by partitions, LVM, RAID or encryption.
func (s sysfs) restsOn(upper, lower string) bool {
	if upper == lower {
		return true
	}
	if s.read(upper, "partition") != "" {
		disk := s.read(upper, "../dev")
		return disk != "" && s.restsOn(disk, lower)
	}
	parts, _ := os.ReadDir(filepath.Join(string(s), upper, "slaves"))
	for _, part := range parts {
		if device := s.read(upper, "slaves/"+part.Name()+"/dev"); device != "" && s.restsOn(device, lower) {
			return true
		}
	}
	return false
}
