package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"
)

// lookTimeout bounds a look, within the 2 s of G11.
const lookTimeout = 1500 * time.Millisecond

var (
	errNoParent   = errors.New("the broker cannot see its parent directory")
	errHungParent = errors.New("its parent directory does not answer")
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

// mountPoint is a content that no look returns.
const mountPoint Content = -1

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
	content, err := bounded(&t.lookers, path, deadline, func() (Content, error) { return readContent(resolved) })
	if err != nil {
		return unseen("its parent directory", err)
	}
	// A mount made meanwhile could have passed for an empty directory.
	place := t.inTable(resolved, deadline)
	if content == mountPoint && place.Evidence && !place.Mounted {
		t.outdate(allPlaces) // nothing announces that a directory above a mount was renamed
		place, content = t.inTable(resolved, deadline), Filled
	}
	if place.Evidence && !place.Mounted {
		place.Content = content
	}
	return place
}

// unseen is the state of a path when a question to source has failed.
func unseen(source string, err error) PathState {
	if errors.Is(err, errSlow) {
		return PathState{Why: source + " " + err.Error(), TimedOut: true}
	}
	return PathState{Why: err.Error()}
}

// resolve returns the path as the mount table would have it. It touches only the parent.
func (t *Table) resolve(path string, deadline time.Time) (string, error) {
	if !filepath.IsAbs(path) || strings.Contains(path+"/", "/../") || filepath.Clean(path) == "/" {
		return "", errors.New("it is not a plain absolute path")
	}
	if t.lookers.hung(path) {
		return "", errHungParent
	}
	return bounded(&t.lookers, path, deadline, func() (string, error) {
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

func withoutLinks(dir string) (string, error) {
	if linkFree(dir) {
		return dir, nil
	}
	return filepath.EvalSymlinks(dir)
}
