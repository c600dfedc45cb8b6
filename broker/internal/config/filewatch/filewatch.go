// Package filewatch notices that files have changed and are whole again.
//
// It looks at the files and not at events. That follows a ConfigMap's chain of
// symlinks wherever it leads, works on any filesystem, and needs no inotify
// instance, which a busy node runs out of.
package filewatch

import (
	"maps"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Interval is how often to call Files.Changed.
const Interval = 250 * time.Millisecond

// Stamp identifies one content of a file. A missing file has the zero Stamp.
type Stamp struct {
	device, inode uint64
	size          int64
	changed       syscall.Timespec
}

// StampOf looks at the file that path leads to.
func StampOf(path string) Stamp {
	var s syscall.Stat_t
	if syscall.Stat(path, &s) != nil {
		return Stamp{}
	}
	return Stamp{device: s.Dev, inode: s.Ino, size: s.Size, changed: s.Ctim}
}

// Age is the time since the file last changed.
func (s Stamp) Age() time.Duration { return time.Since(time.Unix(s.changed.Unix())) }

// Files is a set of files as they were when they were read. The zero value is
// an empty set. It is for one goroutine.
type Files struct {
	read, seen map[string]Stamp
}

// Add watches path. Call it before reading the file, so that no change falls
// between the two.
func (f *Files) Add(path string) {
	if f.read == nil {
		f.read = map[string]Stamp{}
	}
	if _, ok := f.read[path]; !ok {
		f.read[path] = StampOf(path)
	}
}

// Changed reports whether a file differs from when it was added, and none has
// changed since the previous call.
func (f *Files) Changed() bool {
	before := f.seen
	f.seen = make(map[string]Stamp, len(f.read))
	for path := range f.read {
		f.seen[path] = StampOf(path)
	}
	return !maps.Equal(f.seen, f.read) && maps.Equal(f.seen, before)
}

// Unfinished returns a changed file that a process still has open for
// writing, or "".
func (f *Files) Unfinished() string {
	for path, stamp := range f.seen {
		if stamp != f.read[path] && openForWriting(path) {
			return path
		}
	}
	return ""
}

// openForWriting asks for a read lease, which the kernel refuses with EAGAIN
// while the file has a writer. Only the file's owner may ask; for others the
// answer is no.
func openForWriting(path string) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()                                                                        //nolint:errcheck // read only; closing gives the lease back
	if _, err = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK); err != unix.EAGAIN { //nolint:errorlint // a bare errno
		return false
	}
	// NFS and SMB give the same answer whenever the server has delegated nothing.
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil {
		return false
	}
	return fs.Type != unix.NFS_SUPER_MAGIC && fs.Type != unix.CIFS_SUPER_MAGIC && fs.Type != unix.SMB2_SUPER_MAGIC
}
