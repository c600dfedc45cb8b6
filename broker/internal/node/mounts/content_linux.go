package mounts

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var (
	errUnreadable = errors.New("the broker cannot look into its parent directory")
	errSymlink    = errors.New("it is a symbolic link, and a mount would show under another path")
)

// readContent says what a path holds that was not mounted a moment ago.
func readContent(path string) (Content, error) {
	fd, err := openUnmounted(path)
	switch {
	case errors.Is(err, unix.ENOENT):
		return Absent, nil
	case errors.Is(err, unix.EXDEV):
		return mountPoint, nil
	case err != nil:
		return Filled, errUnreadable
	}
	defer unix.Close(fd) //nolint:errcheck // nothing was written
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return Filled, errUnreadable
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFLNK:
		return Filled, errSymlink
	case kind == unix.S_IFBLK:
		return DeviceNode, nil
	case kind == unix.S_IFREG && stat.Size == 0, kind == unix.S_IFDIR && emptyDir(fd):
		return Empty, nil
	default:
		return Filled, nil
	}
}

// openUnmounted gives EXDEV if a mount has appeared at the path, since that may
// hang. A kernel without openat2 goes into the mount.
func openUnmounted(path string) (fd int, err error) {
	const flags = unix.O_PATH | unix.O_CLOEXEC
	dir, name := filepath.Split(path)
	parent, err := unix.Open(dir, flags, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent) //nolint:errcheck // nothing was written
	fd, err = unix.Openat2(parent, name, &unix.OpenHow{Flags: flags | unix.O_NOFOLLOW, Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // EPERM is an older seccomp profile's answer
		return unix.Openat(parent, name, flags|unix.O_NOFOLLOW, 0)
	}
	return fd, err
}

func emptyDir(path int) bool {
	fd, err := unix.Openat(path, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), ".") //nolint:gosec // a file descriptor
	defer dir.Close()                   //nolint:errcheck // nothing was written
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
