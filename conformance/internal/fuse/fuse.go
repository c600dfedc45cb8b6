// Package fuse is the daemon of a small FUSE filesystem that can hang or die.
package fuse

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/mounts"
)

// Daemon serves one mount. The process that holds it must not use that mount itself.
type Daemon struct {
	start sync.Once

	mu    sync.Mutex
	fd    int // -1 once dead
	hung  bool
	errno unix.Errno
	files files
	delay func(Question)
}

// Spec describes a filesystem.
type Spec struct {
	// Source names it in the mount table.
	Source string
	// Files is the directory whose files it shows. Without one it is empty, and creating a file gives ENOSYS.
	Files    string
	Readonly bool
	// Cached lets the kernel keep the attributes for an hour, so that a plain stat does not reach the daemon.
	Cached bool
	// Delay, if set, runs between the reading of a stat or a statfs and its answer, while other
	// requests are served. No signal frees the asker meanwhile.
	Delay func(Question)
}

// Question is a request that [Spec.Delay] hears of.
type Question uint32

// The questions.
const (
	Stat   Question = opGetattr
	Statfs Question = opStatfs
)

// Mount mounts an empty filesystem at dir and serves it.
func Mount(dir string) (*Daemon, error) {
	d, err := Spec{Source: "faultdriver"}.Mount(dir)
	if err == nil {
		d.Start()
	}
	return d, err
}

// Mount mounts the filesystem at dir. Its users block until Start.
func (s Spec) Mount(dir string) (*Daemon, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/fuse: %w", err)
	}
	options := []string{fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fd)}
	if s.Readonly {
		options = append(options, "ro")
	}
	if err := mounts.Mount(s.Source, dir, "fuse", options...); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &Daemon{fd: fd, files: files{dir: s.Files, cached: s.Cached}, delay: s.Delay}, nil
}

// Start serves the filesystem until it is unmounted everywhere. A second Start does nothing.
func (d *Daemon) Start() {
	d.start.Do(func() {
		go func() {
			request := make([]byte, 64<<10)
			for d.serveOne(request) {
			}
		}()
	})
}

// Hang stops it reading requests, as SIGSTOP would. Users of the mount then block until they are killed.
func (d *Daemon) Hang() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hung = true
}

// Fail answers every request with the error from now on, and 0 ends that.
func (d *Daemon) Fail(errno unix.Errno) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.errno = errno
}

// Kill closes the device, as the daemon's death would. Users of the mount then get ENOTCONN.
func (d *Daemon) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.close()
}

func (d *Daemon) close() {
	if d.fd >= 0 {
		_ = unix.Close(d.fd) // the descriptor is gone either way
		d.fd = -1
	}
}

// Blocking reports whether some process is waiting for an answer.
func (d *Daemon) Blocking() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.poll(0)&unix.POLLIN != 0
}

func (d *Daemon) poll(milliseconds int) (events int16) {
	fds := []unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLIN}} //nolint:gosec // descriptors are small
	_, _ = unix.Poll(fds, milliseconds)                          // a failed poll reports no events
	return fds[0].Revents
}

func (d *Daemon) serveOne(request []byte) (more bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hung || d.fd < 0 {
		return false
	}
	// The wait is short because Hang and Kill need the lock.
	if d.poll(50) == 0 {
		return true
	}
	n, err := unix.Read(d.fd, request)
	if errors.Is(err, unix.ENODEV) {
		d.close()
	}
	if err != nil || n < requestHeaderSize {
		return true
	}
	op := binary.NativeEndian.Uint32(request[4:])
	if op == opForget || op == opBatchForget || op == opInterrupt {
		return true
	}
	body, err := d.files.answer(op, binary.NativeEndian.Uint64(request[16:]), request[requestHeaderSize:n])
	if d.errno != 0 {
		err = d.errno
	}
	var errno unix.Errno
	if err != nil {
		body, errno = nil, unix.EIO
		errors.As(err, &errno)
	}
	reply := binary.NativeEndian.AppendUint32(nil, uint32(replyHeaderSize+len(body))) //nolint:gosec // at most one read's size
	reply = binary.NativeEndian.AppendUint32(reply, -uint32(errno))                   //nolint:gosec // the protocol wants it negated
	reply = append(reply, request[8:16]...)
	send := func() { _, _ = unix.Write(d.fd, append(reply, body...)) } // fails only if the asker has gone, or the daemon is dead
	if q := Question(op); d.delay == nil || q != Stat && q != Statfs {
		send()
		return true
	}
	go func() {
		d.delay(Question(op))
		d.mu.Lock()
		defer d.mu.Unlock()
		send()
	}()
	return true
}
