package mounts

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/internal/wait"
)

// lookTimeout bounds a look, within the 2 s of G11.
const lookTimeout = 1500 * time.Millisecond

var (
	errNoParent   = errors.New("the broker cannot see its parent directory")
	errUnreadable = errors.New("the broker cannot look into its parent directory")
	errSymlink    = errors.New("it is a symbolic link, and a mount would show under another path")
)

// PathState is what is at a path now. The zero value has no evidence.
type PathState struct {
	// Evidence is set if a driver's mount at the path would show in the table.
	// Without it, Why says why and the other fields are unset.
	Evidence bool
	Why      string
	// Blind is set, without evidence, if the cause lies in how the broker is deployed.
	Blind Blindness
	// TimedOut is set, without evidence, if the look waited for as long as it may.
	TimedOut bool
	// NoParent is set, without evidence, if the path's parent directory has been
	// removed from a place where the broker would see it.
	NoParent bool
	// Mounted is set if anything is mounted at or below the path. Top is the
	// shallowest such mount that can be reached, if any can.
	Mounted bool
	Top     *Mount
	// ParentDevice is the device of the filesystem that holds the parent.
	ParentDevice string
	Content      Content

	resolved string
	// node is set with the content DeviceNode.
	node prober.Node
	// ext4 is set if the state is the kernel's, so that sysfs knows its devices.
	ext4 *ext4Watch
}

// Blindness is a lasting reason why a driver's mounts do not show in the table.
type Blindness int

// The reasons.
const (
	Sighted Blindness = iota
	PrivateMount
	// ParentUnseen is a directory that the broker was not given, or may not enter.
	ParentUnseen
)

// Content says what a path holds.
type Content int

// The contents. Whatever is mounted or cannot be read counts as Filled.
const (
	Filled Content = iota
	Empty
	Absent
	// DeviceNode is the node of a block device.
	DeviceNode
)

// Look says what is at path.
func (t *Table) Look(path string) PathState {
	if place, known := t.knownMounted(path); known {
		return place
	}
	return t.look(path, time.Now().Add(lookTimeout))
}

// BoundElsewhere reports whether what is mounted at the place is also mounted
// somewhere else, as a stage is under a publish. In doubt it is.
func (t *Table) BoundElsewhere(p PathState) (bound bool) {
	err := t.search(time.Now().Add(lookTimeout), func(_ *reading, x *index) { bound = x.boundElsewhere(p.resolved) })
	return bound || err != nil
}

func (t *Table) look(path string, deadline time.Time) PathState {
	resolved, err := t.resolve(path, deadline)
	if errors.Is(err, errNoParent) {
		above := t.look(filepath.Dir(filepath.Clean(path)), deadline)
		state := PathState{Why: err.Error(), TimedOut: above.TimedOut, NoParent: above.NoParent || above.Evidence && above.Content == Absent}
		if !state.NoParent && (above.Blind != Sighted || errors.Is(err, fs.ErrPermission)) {
			state.Blind = ParentUnseen
		}
		return state
	}
	if err != nil {
		return unseen("its parent directory", err)
	}
	if place := t.inTable(resolved, deadline); !place.Evidence || place.Mounted {
		return place
	}
	found, err := wait.Guarded(t.guard, path, time.Until(deadline), func() (PathState, error) { return readContent(resolved) })
	if err != nil {
		return unseen("its parent directory", err)
	}
	// A mount made meanwhile could have passed for an empty directory.
	place := t.inTable(resolved, deadline)
	if found.Mounted && place.Evidence && !place.Mounted {
		t.outdate(allPlaces) // nothing announces that a directory above a mount was renamed
		place = t.inTable(resolved, deadline)
	}
	if place.Evidence && !place.Mounted {
		place.Content, place.node = found.Content, found.node
	}
	return place
}

// unseen is the state of a path when a question to source has failed.
func unseen(source string, err error) PathState {
	switch {
	case errors.Is(err, wait.ErrOverdue):
		return PathState{Why: source + " does not answer"}
	case errors.Is(err, wait.ErrNoAnswer):
		return PathState{Why: source + " did not answer in time", TimedOut: true}
	}
	return PathState{Why: err.Error()}
}

// resolve returns the path as the mount table would have it. It touches only the parent.
func (t *Table) resolve(path string, deadline time.Time) (string, error) {
	if !filepath.IsAbs(path) || strings.Contains(path+"/", "/../") || filepath.Clean(path) == "/" {
		return "", errors.New("it is not a plain absolute path")
	}
	return wait.Guarded(t.guard, path, time.Until(deadline), func() (string, error) {
		dir, name := filepath.Split(filepath.Clean(path))
		dir, err := withoutLinks(dir)
		if errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("%w: %w", errNoParent, fs.ErrPermission)
		}
		if err != nil {
			return "", errNoParent
		}
		return filepath.Join(dir, name), nil
	})
}

// withoutLinks first has the kernel reach dir without following a symbolic link. That is one
// walk, where resolving it takes one for each name. A kernel without openat2 refuses.
func withoutLinks(dir string) (string, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil && unix.Close(fd) == nil {
		return dir, nil
	}
	return filepath.EvalSymlinks(dir)
}

// readContent says what a path holds that was not mounted a moment ago, or that it is Mounted now.
func readContent(path string) (PathState, error) {
	fd, err := openUnmounted(path)
	switch {
	case errors.Is(err, unix.ENOENT):
		return PathState{Content: Absent}, nil
	case errors.Is(err, unix.EXDEV):
		return PathState{Mounted: true}, nil
	case err != nil:
		return PathState{}, errUnreadable
	}
	defer unix.Close(fd) //nolint:errcheck // nothing was written
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return PathState{}, errUnreadable
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFLNK:
		return PathState{}, errSymlink
	case kind == unix.S_IFBLK:
		return PathState{Content: DeviceNode, node: prober.NodeOf(&stat)}, nil
	case kind == unix.S_IFREG && stat.Size == 0, kind == unix.S_IFDIR && emptyDir(fd):
		return PathState{Content: Empty}, nil
	default:
		return PathState{Content: Filled}, nil
	}
}

// openUnmounted gives EXDEV if a mount has appeared at the path, since that may
// hang. A kernel without openat2 goes into the mount.
func openUnmounted(path string) (fd int, err error) {
	const flags = unix.O_PATH | unix.O_CLOEXEC
	dir, name := filepath.Split(path)
	parent, err := unix.Open(dir, flags, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent) //nolint:errcheck // nothing was written
	fd, err = unix.Openat2(parent, name, &unix.OpenHow{Flags: flags | unix.O_NOFOLLOW, Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // EPERM is an older seccomp profile's answer
		return unix.Openat(parent, name, flags|unix.O_NOFOLLOW, 0)
	}
	return fd, err
}

func emptyDir(path int) bool {
	fd, err := unix.Openat(path, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), ".") //nolint:gosec // a file descriptor
	defer dir.Close()                   //nolint:errcheck // nothing was written
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
