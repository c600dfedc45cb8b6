package mounts

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unicode"
)

const (
	// lookTimeout bounds a look at a path's unmounted directories, which hangs
	// only if they lie on a dead filesystem themselves.
	lookTimeout = 5 * time.Second
	// maxLookers bounds the threads that such hangs can hold.
	maxLookers = 64
)

var errNoParent = errors.New("the broker cannot see its parent directory")

// Place is what is at a path now. The zero value has no evidence.
type Place struct {
	// Evidence is set if a driver's mount at the path would show in the table.
	// Without it, Why says why and the other fields are unset.
	Evidence bool
	Why      string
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
}

// Content says what a path holds.
type Content int

// The contents. Whatever is mounted or cannot be read counts as Filled.
const (
	Filled Content = iota
	Empty
	Absent
)

// Look says what is at path.
func (t *Table) Look(path string) Place {
	timeout := time.NewTimer(lookTimeout)
	defer timeout.Stop()
	select {
	case t.lookers <- struct{}{}:
	case <-timeout.C:
		return Place{Why: "too many directories do not answer"}
	}
	found := make(chan Place, 1)
	go func() {
		defer func() { <-t.lookers }()
		found <- t.look(path)
	}()
	select {
	case place := <-found:
		return place
	case <-timeout.C:
		return Place{Why: "its parent directory does not answer"}
	}
}

// BoundElsewhere reports whether what is mounted at the place is also mounted
// somewhere else, as a stage is under a publish. In doubt it is.
func (t *Table) BoundElsewhere(p Place) bool {
	s, err := t.snapshot()
	return err != nil || s.boundElsewhere(p.resolved)
}

func (t *Table) look(path string) Place {
	resolved, err := resolve(path)
	if errors.Is(err, errNoParent) {
		above := t.look(filepath.Dir(filepath.Clean(path)))
		return Place{Why: err.Error(), NoParent: above.NoParent || above.Evidence && above.Content == Absent}
	}
	if err != nil {
		return Place{Why: err.Error()}
	}
	if place := t.inTable(resolved); !place.Evidence || place.Mounted {
		return place
	}
	content, err := readContent(resolved)
	if err != nil {
		return Place{Why: err.Error()}
	}
	// A mount made meanwhile would have passed for an empty directory.
	place := t.inTable(resolved)
	if place.Evidence && !place.Mounted {
		place.Content = content
	}
	return place
}

func (t *Table) inTable(resolved string) Place {
	s, err := t.snapshot()
	if err != nil {
		return Place{Why: err.Error()}
	}
	parent := s.covering(filepath.Dir(resolved))
	if parent == nil || !parent.follows {
		return Place{Why: "no shared or slave mount covers it; give the broker this directory with mountPropagation: HostToContainer"}
	}
	within := s.within(resolved)
	return Place{Evidence: true, Mounted: len(within) > 0, Top: s.top(within), ParentDevice: parent.Device, resolved: resolved}
}

func resolve(path string) (string, error) {
	if !filepath.IsAbs(path) || strings.Contains(path+"/", "/../") || filepath.Clean(path) == "/" {
		return "", errors.New("it is not a plain absolute path")
	}
	dir, name := filepath.Split(filepath.Clean(path))
	dir, err := withoutLinks(dir)
	if err != nil {
		return "", errNoParent
	}
	resolved := filepath.Join(dir, name)
	// The kernel escapes space, tab and newline; the parser splits at all others too.
	if strings.ContainsFunc(resolved, func(r rune) bool { return unicode.IsSpace(r) && !strings.ContainsRune(" \t\n", r) }) {
		return "", errors.New("it holds a kind of space that the mount table does not escape")
	}
	return resolved, nil
}

func withoutLinks(dir string) (string, error) {
	if linkFree(dir) {
		return dir, nil
	}
	return filepath.EvalSymlinks(dir)
}

func readContent(path string) (Content, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Absent, nil
	case err != nil:
		return Filled, errors.New("the broker cannot look into its parent directory")
	case info.Mode()&fs.ModeSymlink != 0:
		return Filled, errors.New("it is a symbolic link, and a mount would show under another path")
	case info.Mode().IsRegular() && info.Size() == 0, info.IsDir() && emptyDir(path):
		return Empty, nil
	default:
		return Filled, nil
	}
}

func emptyDir(path string) bool {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0) //nolint:gosec // the caller's path, only listed
	if err != nil {
		return false
	}
	defer dir.Close() //nolint:errcheck // nothing was written
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
