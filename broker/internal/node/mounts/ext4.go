package mounts

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Ext4 reports whether the kernel's ext4 serves the mount, which it does for ext2 and ext3 too.
func (m *Mount) Ext4() bool { return m.FsType == "ext4" || m.FsType == "ext3" || m.FsType == "ext2" }

// errorCount is how many errors an ext4 had at some time. The count is kept on the disk, so only a rise
// within one life, from the first mount to the last unmount, is news.
type errorCount struct {
	// life is the inode number of the filesystem's folder in sysfs, which the kernel does not give out twice in a boot.
	life, errors uint64
	gaveUp       bool
}

const errorCountFormat = "%d:%d"

// ext4Watch tells an ext4 that has given up from one that has survived its errors. From Linux 6.1 to 6.14 the
// mount table shows neither. It reads only what the kernel has in memory, and so touches no mount and no disk.
type ext4Watch struct {
	// root has sys and proc.
	root string

	mu   sync.Mutex
	last map[string]errorCount // by device
}

// Ext4Errors returns the count of the errors that the ext4 at the path has had so far, for a later GaveUp. It is "" for anything else.
func (p PathState) Ext4Errors() string {
	count := p.ext4.look(p.Top, "")
	if count.life == 0 {
		return ""
	}
	return fmt.Sprintf(errorCountFormat, count.life, count.errors)
}

// GaveUp reports whether the ext4 at the path takes no more writes, after an error since
// it was first looked at. An earlier run's Ext4Errors, if there is one, counts as that look.
func (p PathState) GaveUp(earlier string) bool { return p.ext4.look(p.Top, earlier).gaveUp }

func (w *ext4Watch) look(m *Mount, earlier string) (now errorCount) {
	if w == nil || m == nil || !m.Ext4() {
		return now
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	device, err := os.Readlink(filepath.Join(w.root, string(Sys), m.Device))
	if err != nil {
		return now
	}
	name := filepath.Base(device)
	var folder unix.Stat_t
	if now.errors, err = strconv.ParseUint(w.read("sys", name, "errors_count"), 10, 64); err != nil || unix.Stat(w.path("sys", name), &folder) != nil {
		return errorCount{}
	}
	now.life = folder.Ino
	last := w.last[m.Device]
	if last.life != now.life {
		last = errorCount{}
		_, _ = fmt.Sscanf(earlier, errorCountFormat, &last.life, &last.errors) // with none, this look is the first
	}
	// The verdict is kept, since a later error hides this one, and only a new mount makes it writable again.
	now.gaveUp = last.life == now.life && (last.gaveUp || now.errors > last.errors && slices.Contains(m.SuperOptions, "rw") && w.fatal(name, last.errors == 0))
	if w.last == nil {
		w.last = map[string]errorCount{}
	}
	w.last[strings.Clone(m.Device)] = now
	return now
}

// fatal judges the latest error, and the first if that is new too.
func (w *ext4Watch) fatal(name string, firstIsNew bool) bool {
	// A write that finds the journal aborted is noted under this function, and then by some of its callers with ext4's own code for EROFS.
	const foundAborted, readOnlyCode = "ext4_journal_check_start", "8"
	aborted := func(which string) bool {
		return w.read("sys", name, which+"_error_func") == foundAborted || w.read("sys", name, which+"_error_errcode") == readOnlyCode
	}
	// The mount table leaves this option out where it is the disk's own default.
	return aborted("last") || firstIsNew && aborted("first") || slices.Contains(strings.Fields(w.read("proc", name, "options")), "errors=remount-ro")
}

func (w *ext4Watch) path(tree, name string) string {
	return filepath.Join(w.root, tree, "fs/ext4", name)
}

func (w *ext4Watch) read(tree, name, file string) string {
	text, _ := os.ReadFile(filepath.Join(w.path(tree, name), file)) // what an older kernel lacks reads as empty
	return strings.Trim(string(text), "\x00\n")
}
