package mounts

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// daemon is the other end of a FUSE mount, which does only what a test tells it to.
type daemon struct {
	dir
	fd int
	// die closes the device, so that the mount gives ENOTCONN.
	die func()
}

// hungFUSE mounts a filesystem whose users wait until they are killed.
func (d dir) hungFUSE(name string) daemon {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil && os.Getenv("CI") == "" {
		d.Skip("this test needs /dev/fuse:", err)
	}
	d.must(err)
	die := sync.OnceFunc(func() { d.must(unix.Close(fd)) })
	d.Cleanup(die)
	d.must(unix.Mount("test", d.mkdir(name), "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	return daemon{d, fd, die}
}

// startedFUSE is hungFUSE after the kernel's greeting, so that requests can be taken.
func (d dir) startedFUSE(name string) daemon {
	f := d.hungFUSE(name)
	version := make([]byte, 24)
	binary.NativeEndian.PutUint32(version, 7)
	binary.NativeEndian.PutUint32(version[4:], 22)
	f.reply(f.take(), 0, version)
	return f
}

// take reads a request and returns its ID. Not even a kill frees its sender before the reply.
func (f daemon) take() uint64 {
	const interrupt = 36
	for request := make([]byte, 64<<10); ; {
		_, err := unix.Read(f.fd, request)
		if err != unix.EINTR && binary.NativeEndian.Uint32(request[4:]) != interrupt { //nolint:errorlint // a bare errno
			f.must(err)
			return binary.NativeEndian.Uint64(request[8:])
		}
	}
}

func (f daemon) reply(id uint64, errno unix.Errno, body []byte) {
	header := binary.NativeEndian.AppendUint32(nil, uint32(16+len(body)))
	header = binary.NativeEndian.AppendUint32(header, -uint32(errno))
	_, err := unix.Write(f.fd, append(binary.NativeEndian.AppendUint64(header, id), body...))
	f.must(err)
}
