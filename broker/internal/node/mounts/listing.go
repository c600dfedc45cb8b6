package mounts

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// listingLife is how long known mounts are taken to be where they were. No list shows that a directory above one was renamed.
const listingLife = time.Minute

// listing learns of changes from listmount(2), which gives only IDs and never the same one twice,
// and asks statmount(2) about the new ones. That takes Linux 6.8, and a seccomp profile that allows both.
type listing struct {
	// ids is the last list, in rising order. spare is room for the next.
	ids, spare []uint64
	// begun is when every mount was last asked about.
	begun time.Time
}

// changes asks about every mount if anew is set.
func (ls *listing) changes(known *index, anew bool) (c change, _ error) {
	ids, err := listMounts(ls.spare)
	if err != nil {
		return c, err
	}
	before := ls.ids
	if anew = anew || time.Since(ls.begun) >= listingLife || slices.ContainsFunc(known.movable, moved); anew {
		c.removed, before, ls.begun = slices.Clone(known.byPoint.lines), nil, time.Now()
	}
	remove := func(id uint64) {
		if l := known.byID[id]; l != nil {
			c.removed = append(c.removed, l)
		}
	}
	for _, id := range ids {
		for ; len(before) > 0 && before[0] < id; before = before[1:] {
			remove(before[0])
		}
		if len(before) > 0 && before[0] == id {
			before = before[1:]
			continue
		}
		switch l, err := statLine(id); {
		case err == nil:
			c.added = append(c.added, l)
		case !errors.Is(err, unix.ENOENT):
			return change{}, err
		}
	}
	for _, id := range before {
		remove(id)
	}
	// Propagation can slip a mount under another at the same point, or take one from under it.
	restacked := func(l *line) bool { return slices.ContainsFunc(known.byPoint.at(l.point), moved) }
	if !anew && (slices.ContainsFunc(c.added, restacked) || slices.ContainsFunc(c.removed, restacked)) {
		return ls.changes(known, true)
	}
	ls.ids, ls.spare = ids, ls.ids
	return c, nil
}

// moved reports whether a mount sits on another than it did, which the list does not show.
func moved(l *line) (elsewhere bool) {
	_ = statMount(l.id, askMount, func(a *mountAnswer) { elsewhere = a.parent != l.parent }) // one that has gone has not moved
	return elsewhere
}
