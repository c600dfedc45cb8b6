package mounts

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/internal/wait"
)

// maxPlaces bounds what is remembered of a table that never changes.
const maxPlaces = 4096

var (
	errMoved    = errors.New("a mount is not where it was")
	errRestless = errors.New("its mounts changed during each look")
)

// knownMounted returns what an earlier look found mounted at the path, if the table has not changed since.
// That takes one poll(2), and no walk of the path.
func (t *Table) knownMounted(path string) (PathState, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	place := t.latest.places[path]
	return place, place.Mounted && t.upToDate()
}

// inTable says what the table has at a resolved path.
func (t *Table) inTable(resolved string, deadline time.Time) PathState {
	for range maxReadings {
		switch place, err := t.place(resolved, deadline); {
		case err == nil:
			return place
		case errors.Is(err, wait.ErrNoAnswer), errors.Is(err, errUnread):
			return unseen("the mount table", err)
		case errors.Is(err, unix.ENOENT): // it has just been unmounted
			t.outdate(allMounts)
		default:
			t.outdate(allPlaces)
		}
	}
	return PathState{Why: errRestless.Error()}
}

func (t *Table) place(resolved string, deadline time.Time) (place PathState, err error) {
	var (
		from        *reading
		known       bool
		parent, top *line
	)
	if err := t.search(deadline, func(r *reading, x *index) {
		if place, known = r.places[resolved]; !known {
			within := x.within(resolved)
			from, parent, top, place.Mounted = r, x.covering(filepath.Dir(resolved)), x.top(within), len(within) > 0
		}
	}); err != nil || known {
		return place, err
	}
	switch {
	case parent != nil && parent.row == "":
		place.Top, err = wait.Guarded(t.guard, resolved, time.Until(deadline), func() (*Mount, error) { return from.confirm(parent, top) })
	case top != nil:
		place.Top = top.mount()
	}
	switch {
	case err != nil:
		return place, err
	case parent == nil || !parent.follows:
		return PathState{Blind: PrivateMount, Why: "no shared or slave mount covers it; give the broker this directory with mountPropagation: HostToContainer"}, nil
	}
	place.Evidence, place.ParentDevice, place.resolved, place.ext4 = true, parent.device, resolved, &t.ext4
	t.mu.Lock()
	defer t.mu.Unlock()
	if from.places == nil || len(from.places) >= maxPlaces {
		from.places = map[string]PathState{}
	}
	from.places[resolved] = place
	return place, nil
}

// confirm asks the kernel about the listed mounts that an answer rests on, since a list shows no
// remount, renamed directory or change of propagation. It returns top as it is now, if there is one.
func (r *reading) confirm(parent, top *line) (*Mount, error) {
	if err := parent.same(statLine(parent.id)); err != nil || top == nil {
		return nil, err
	}
	now, m, err := statWhole(top.id)
	if err := top.same(now, err); err != nil || m.source != "" {
		return m, err
	}
	text, err := r.mountInfo()
	if err != nil {
		return nil, errors.Join(errUnread, err)
	}
	start := strconv.Itoa(m.reusedID) + " "
	for row := range strings.Lines(text) {
		if !strings.HasPrefix(row, start) {
			continue
		}
		if l, ok := parseRow(row); ok && l.point == m.Point {
			whole := l.mount()
			whole.ID = m.ID
			return whole, nil
		}
	}
	return nil, unix.ENOENT
}

func (l *line) same(now *line, err error) error {
	if err == nil && (now.parent != l.parent || now.point != l.point || now.root != l.root || now.follows != l.follows) {
		return errMoved
	}
	return err
}
