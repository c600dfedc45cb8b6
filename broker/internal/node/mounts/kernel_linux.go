package mounts

import (
	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/node/prober"
)

// linkFree reports whether the kernel reaches dir without following a symbolic link. That is
// one walk, where resolving it takes one for each name. A kernel without openat2 says no.
func linkFree(dir string) bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	return err == nil && unix.Close(fd) == nil
}

func threadExists(pid, thread int) bool { return unix.Tgkill(pid, thread, 0) == nil }

// releaseMemory frees a killed process's memory, which it would otherwise keep
// until its last thread has left the kernel. Linux before 5.15 cannot.
func releaseMemory(pidfd uintptr) { _, _, _ = unix.Syscall(unix.SYS_PROCESS_MRELEASE, pidfd, 0, 0) }

func unmountedNode(path string) prober.Node {
	fd, err := openUnmounted(path)
	if err != nil {
		return prober.Node{}
	}
	defer unix.Close(fd) //nolint:errcheck // nothing was written
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // a failure leaves no device
	return prober.NodeOf(&stat)
}

func linkedNode(path string) prober.Node {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // a failure leaves no device
	return prober.NodeOf(&stat)
}
