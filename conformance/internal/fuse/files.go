package fuse

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// The protocol is that of linux/fuse.h, version 7.22.
const (
	opLookup, opForget, opGetattr = 1, 2, 3
	opOpen, opRead, opWrite       = 14, 15, 16
	opStatfs, opInit, opOpendir   = 17, 26, 27
	opReaddir, opReleasedir       = 28, 29
	opCreate                      = 35
	opInterrupt, opBatchForget    = 36, 42

	requestHeaderSize, replyHeaderSize = 40, 16
	createInSize, writeInSize          = 16, 40

	rootNode = 1
	directIO = 1
)

// files is the filesystem: the plain files of one directory, by name. They can be created, read and written, but not listed.
type files struct {
	dir    string   // empty for a filesystem that has no files and takes none
	paths  []string // by node ID, from rootNode+1
	cached bool
}

// answer lets the kernel cache nothing unless told to, so that every use of the mount needs the daemon.
func (f *files) answer(op uint32, node uint64, in []byte) ([]byte, error) {
	order := binary.NativeEndian
	switch op {
	case opInit:
		body := make([]byte, 24)
		order.PutUint32(body, 7)
		order.PutUint32(body[4:], 22)
		return body, nil
	case opGetattr:
		attr, err := f.attributes(node)
		validity := make([]byte, 16)
		if f.cached {
			order.PutUint64(validity, 3600)
		}
		return append(validity, attr...), err
	case opStatfs:
		return make([]byte, 80), nil
	case opOpendir, opOpen:
		return opened(), nil
	case opReaddir, opReleasedir:
		return nil, nil
	case opLookup:
		return f.lookup(in)
	case opCreate:
		return f.create(in[createInSize:])
	case opRead:
		return f.read(node, offset(in), order.Uint32(in[16:]))
	case opWrite:
		written := order.AppendUint32(order.AppendUint32(nil, order.Uint32(in[16:])), 0)
		return written, f.write(node, offset(in), in[writeInSize:])
	default:
		return nil, unix.ENOSYS
	}
}

func offset(in []byte) int64 {
	return int64(binary.NativeEndian.Uint64(in[8:])) //nolint:gosec // the kernel's offsets are signed
}

func opened() []byte {
	body := make([]byte, 16)
	binary.NativeEndian.PutUint32(body[8:], directIO)
	return body
}

func (f *files) pathOf(node uint64) string { return f.paths[node-rootNode-1] }

func (f *files) pathFor(name []byte) string {
	return filepath.Join(f.dir, string(bytes.TrimRight(name, "\x00")))
}

func (f *files) attributes(node uint64) ([]byte, error) {
	mode, size := uint32(unix.S_IFDIR|0o755), int64(0)
	if node != rootNode {
		info, err := os.Stat(f.pathOf(node))
		if err != nil {
			return nil, err
		}
		mode, size = unix.S_IFREG|0o644, info.Size()
	}
	attr := make([]byte, 88)
	binary.NativeEndian.PutUint64(attr, node)
	binary.NativeEndian.PutUint64(attr[8:], uint64(size)) //nolint:gosec // a size is not negative
	binary.NativeEndian.PutUint32(attr[60:], mode)
	binary.NativeEndian.PutUint32(attr[64:], 1) // links
	return attr, nil
}

func (f *files) lookup(name []byte) ([]byte, error) {
	if f.dir == "" {
		return nil, unix.ENOENT
	}
	path := f.pathFor(name)
	if !slices.Contains(f.paths, path) {
		f.paths = append(f.paths, path)
	}
	node := uint64(rootNode + 1 + slices.Index(f.paths, path)) //nolint:gosec // an index is not negative
	attr, err := f.attributes(node)
	entry := make([]byte, 40)
	binary.NativeEndian.PutUint64(entry, node)
	return append(entry, attr...), err
}

func (f *files) create(name []byte) ([]byte, error) {
	if f.dir == "" {
		return nil, unix.ENOSYS
	}
	if err := os.WriteFile(f.pathFor(name), nil, 0o600); err != nil {
		return nil, err
	}
	entry, err := f.lookup(name)
	return append(entry, opened()...), err
}

func (f *files) read(node uint64, offset int64, size uint32) ([]byte, error) {
	file, err := os.Open(f.pathOf(node))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, offset, int64(size)))
}

func (f *files) write(node uint64, offset int64, data []byte) error {
	file, err := os.OpenFile(f.pathOf(node), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, offset)
	return errors.Join(err, file.Close())
}
