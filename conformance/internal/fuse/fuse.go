// Package fuse is the daemon of an empty FUSE filesystem that can hang or die.
package fuse

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/mounts"
)

// The protocol is that of linux/fuse.h, version 7.22.
const (
	opLookup, opForget, opGetattr = 1, 2, 3
	opStatfs, opInit, opOpendir   = 17, 26, 27
	opReaddir, opReleasedir       = 28, 29
	opInterrupt, opBatchForget    = 36, 42

	requestHeaderSize, replyHeaderSize = 40, 16
)

// Daemon serves one mount. The process that holds it must not use that mount itself.
type Daemon struct {
	mu   sync.Mutex
	fd   int // -1 once dead
	hung bool
}

// Mount mounts the filesystem at dir and serves it.
func Mount(dir string) (*Daemon, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/fuse: %w", err)
	}
	if err := mounts.Mount("faultdriver", dir, "fuse", fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fd)); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	d := &Daemon{fd: fd}
	go func() {
		request := make([]byte, 64<<10)
		for d.serveOne(request) {
			// The pause lets Hang and Kill take the lock.
			_, _ = unix.Poll(nil, 1)
		}
	}()
	return d, nil
}

// Hang stops it reading requests, as SIGSTOP would. Users of the mount then block until they are killed.
func (d *Daemon) Hang() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hung = true
}

// Kill closes the device, as the daemon's death would. Users of the mount then get ENOTCONN.
func (d *Daemon) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fd >= 0 {
		_ = unix.Close(d.fd) // the descriptor is gone either way
		d.fd = -1
	}
}

// Blocking reports whether some process is waiting for an answer.
func (d *Daemon) Blocking() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.readable(0)
}

func (d *Daemon) readable(milliseconds int) bool {
	fds := []unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLIN}} //nolint:gosec // descriptors are small
	_, err := unix.Poll(fds, milliseconds)
	return err == nil && fds[0].Revents&unix.POLLIN != 0
}

func (d *Daemon) serveOne(request []byte) (more bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hung || d.fd < 0 {
		return false
	}
	if !d.readable(20) {
		return true
	}
	n, err := unix.Read(d.fd, request)
	if err != nil || n < requestHeaderSize {
		return !errors.Is(err, unix.ENODEV)
	}
	op := binary.NativeEndian.Uint32(request[4:])
	if op == opForget || op == opBatchForget || op == opInterrupt {
		return true
	}
	body, errno := answer(op)
	reply := binary.NativeEndian.AppendUint32(nil, uint32(replyHeaderSize+len(body))) //nolint:gosec // about a hundred bytes
	reply = binary.NativeEndian.AppendUint32(reply, -uint32(errno))                   //nolint:gosec // the protocol wants it negated
	reply = append(reply, request[8:16]...)
	_, _ = unix.Write(d.fd, append(reply, body...)) // fails only if the asker has gone
	return true
}

// answer lets the kernel cache nothing, so that every use of the mount needs the daemon.
func answer(op uint32) ([]byte, unix.Errno) {
	put := binary.NativeEndian.PutUint32
	switch op {
	case opInit:
		body := make([]byte, 24)
		put(body, 7)
		put(body[4:], 22)
		return body, 0
	case opGetattr:
		body := make([]byte, 104)
		binary.NativeEndian.PutUint64(body[16:], 1) // inode
		put(body[76:], unix.S_IFDIR|0o755)
		put(body[80:], 2) // links
		return body, 0
	case opStatfs:
		return make([]byte, 80), 0
	case opOpendir:
		return make([]byte, 16), 0
	case opReaddir, opReleasedir:
		return nil, 0
	case opLookup:
		return nil, unix.ENOENT
	default:
		return nil, unix.ENOSYS
	}
}
