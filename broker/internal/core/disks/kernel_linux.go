package disks

import (
	"encoding/hex"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

func name(device uint64) string { return fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device)) }

// nodeDevice returns the block device whose node is at the path. A bind can
// outlast its node, and the number may then be another disk's.
func nodeDevice(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK || st.Nlink == 0 {
		return ""
	}
	return name(st.Rdev)
}

// holder returns the device of the filesystem that the path is on.
func holder(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return ""
	}
	return name(st.Dev)
}

// filesystem returns a mount's size and ID. The ID that statfs gives comes from
// the UUID on ext4, but from the device number on XFS.
func filesystem(path, fsType string) (bytes int64, id string) {
	var st unix.Statfs_t
	// A FUSE daemon on a disk could keep the call waiting.
	if fsType == "fuseblk" || unix.Statfs(path, &st) != nil {
		return 0, ""
	}
	switch fsType {
	case "ext3", "ext4":
		id = fmt.Sprintf("%08x%08x", uint32(st.Fsid.Val[0]), uint32(st.Fsid.Val[1])) //nolint:gosec // only the bits matter
	case "xfs":
		id = xfsUUID(path)
	}
	return int64(st.Blocks) * st.Frsize, id //nolint:gosec // no disk has 8 EiB
}

// xfsUUID asks with XFS_IOC_FSGEOMETRY_V1, which every kernel has.
func xfsUUID(path string) string {
	const request = 0x80705864
	var geometry struct {
		_    [64]byte
		uuid [16]byte
		_    [32]byte
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&geometry))); errno != 0 { //nolint:gosec // the request has this struct's size
		return ""
	}
	return hex.EncodeToString(geometry.uuid[:])
}
