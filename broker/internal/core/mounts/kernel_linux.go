package mounts

import "golang.org/x/sys/unix"

// linkFree reports whether the kernel reaches dir without following a symbolic link. That is
// one walk, where resolving it takes one for each name. A kernel without openat2 says no.
func linkFree(dir string) bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	return err == nil && unix.Close(fd) == nil
}

// mountID returns the ID of the mount that path is on. Linux before 5.8 does not say.
func mountID(path string) (id int, known bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat)
	return int(stat.Mnt_id), err == nil && stat.Mask&unix.STATX_MNT_ID != 0 //nolint:gosec // the kernel's int
}

func statfs(path string) (Usage, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(path, &fs)
	block := uint64(fs.Bsize) //nolint:gosec // a size
	return Usage{
		Bytes: fs.Blocks * block, FreeBytes: fs.Bfree * block, AvailableBytes: fs.Bavail * block,
		Inodes: fs.Files, FreeInodes: fs.Ffree,
	}, err
}

func threadID() int { return unix.Gettid() }

func threadExists(pid, thread int) bool { return unix.Tgkill(pid, thread, 0) == nil }

// releaseMemory frees a killed process's memory, which it would otherwise keep
// until its last thread has left the kernel. Linux before 5.15 cannot.
func releaseMemory(pidfd uintptr) { _, _, _ = unix.Syscall(unix.SYS_PROCESS_MRELEASE, pidfd, 0, 0) }
