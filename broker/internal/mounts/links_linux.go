package mounts

import "golang.org/x/sys/unix"

// linkFree reports whether the kernel reaches dir without following a symbolic link. That is
// one walk, where resolving it takes one for each name. A kernel without openat2 says no.
func linkFree(dir string) bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	return err == nil && unix.Close(fd) == nil
}
