package prober

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (r Request) touch() Response {
	path, began := string(r.Point), time.Now()
	found, err := r.ask(path)
	if errors.Is(err, unix.ECONNABORTED) || errors.Is(err, unix.EREMCHG) {
		// A FUSE daemon died over this very request, and the next one gets the lasting error.
		// Or an SMB server has closed the share, and the next one connects to it again.
		found, err = r.ask(path)
	}
	response := Response{Serial: r.Serial, Found: found, Took: time.Since(began)}
	// After an error SMB would go to its server again, even for what is cached.
	if errors.As(err, &response.Errno); err == nil || Denied(response.Errno) {
		st, known := cached(path)
		response.Gone = known && int(st.Mnt_id) != r.MountID //nolint:gosec // the kernel's int
		response.Refused = known && err != nil
		response.Unlinked = known && st.Mode&unix.S_IFMT == unix.S_IFDIR && st.Nlink == 0
	}
	return response
}

// Denied reports whether the error may be about who asks, and not about the mount.
func Denied(errno unix.Errno) bool {
	return slices.Contains([]unix.Errno{unix.EACCES, unix.EPERM, unix.ENOKEY, unix.EKEYEXPIRED, unix.EKEYREJECTED, unix.EKEYREVOKED}, errno)
}

func (r Request) ask(path string) (found Found, err error) {
	if r.Ext4 {
		// No file has this attribute, and its prefix needs no permission. The answer comes from the root's inode.
		_, err = unix.Lgetxattr(path, "security.csiward", nil)
		found.ShutDown = errors.Is(err, unix.EIO)
	}
	if found.Node, err = stat(path); r.Kind == Stat || err != nil && !errors.Is(err, unix.EACCES) {
		return found, err
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return found, err
	}
	block := uint64(fs.Bsize) //nolint:gosec // a size
	found.Usage = Usage{
		Bytes: fs.Blocks * block, FreeBytes: fs.Bfree * block, AvailableBytes: fs.Bavail * block,
		Inodes: fs.Files, FreeInodes: fs.Ffree,
	}
	switch {
	case r.Kind != Superblock:
	case fs.Type == unix.EXT4_SUPER_MAGIC:
		found.FilesystemID = fmt.Sprintf("%08x%08x", uint32(fs.Fsid.Val[0]), uint32(fs.Fsid.Val[1])) //nolint:gosec // only the bits matter
	case fs.Type == unix.XFS_SUPER_MAGIC:
		found.FilesystemID = xfsUUID(path) // its Fsid comes from the device's number
	}
	return found, nil
}

// stat asks for the mode, which is the least that NFS goes to its server for. Sizes and times would
// make some filesystems write their caches back, or recall those of other clients.
func stat(path string) (Node, error) {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_MODE, &st)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // EPERM is an older seccomp profile's answer
		var old unix.Stat_t
		err = unix.Stat(path, &old)
		return NodeOf(&old), err
	}
	return node(uint32(st.Mode), unix.Mkdev(st.Rdev_major, st.Rdev_minor), st.Nlink == 0), err
}

// NodeOf returns the zero Node unless the file is the node of a block device.
func NodeOf(st *unix.Stat_t) Node { return node(st.Mode, st.Rdev, st.Nlink == 0) }

func node(mode uint32, device uint64, removed bool) Node {
	if mode&unix.S_IFMT != unix.S_IFBLK {
		return Node{}
	}
	return Node{Device: fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device)), Removed: removed}
}

// cached returns what the kernel knows without asking, with the ID of the mount. Linux before 5.8 does not say that.
func cached(path string) (st unix.Statx_t, known bool) {
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_MNT_ID, &st)
	return st, err == nil && st.Mask&unix.STATX_MNT_ID != 0
}

// xfsUUID asks with XFS_IOC_FSGEOMETRY_V1, which every kernel has.
func xfsUUID(path string) string {
	const request = 0x80705864
	var geometry struct {
		_    [64]byte
		uuid [16]byte
		_    [32]byte
	}
	// The process's descriptors stay open, and their mounts busy, for as long as any thread of a killed
	// prober hangs. So this thread takes a table of its own, which Linux before 5.9 cannot give.
	_ = unix.CloseRange(math.MaxInt32, math.MaxInt32, unix.CLOSE_RANGE_UNSHARE)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&geometry))); errno != 0 { //nolint:gosec // the request has this struct's size
		return ""
	}
	return fmt.Sprintf("%x", geometry.uuid)
}
