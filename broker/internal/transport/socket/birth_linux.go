package socket

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// statWithBirth fails unless path is a socket whose filesystem records births.
func statWithBirth(path string) (File, bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	if err != nil || stat.Mask&unix.STATX_BTIME == 0 || stat.Btime.Sec == 0 || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return File{}, false
	}
	id := Identity{
		Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor),
		Inode:  stat.Ino,
		Born:   time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano(),
	}
	return File{Path: path, Identity: id, Mode: fs.FileMode(stat.Mode).Perm()}, true
}
