// Package mounts reads the mount table and says what is at a path. It never
// mounts or unmounts, and never touches a mounted path in this process.
package mounts

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/internal/wait"
)

var errUnread = errors.New("the mount table cannot be read")

// Table is this process's mount table. It is read again only after a change, and once for
// all who wait. It is listed where the kernel allows that, and else taken from mountinfo.
type Table struct {
	log *slog.Logger
	// guard runs what touches unmounted directories, by path. That hangs only if they lie
	// on a dead filesystem themselves, and then nothing can end it.
	guard  *wait.Guard
	probes probes
	ext4   ext4Watch
	// nfs and smb know which servers are busy.
	nfs, smb traffic

	// Only the running reading uses these. listing is nil once the kernel has refused it.
	listing *listing
	text    func(sizeHint int) (string, error)
	size    int

	mu sync.Mutex
	// index is changed only by the running reading, which may therefore search it without the lock.
	index *index
	// watch reports changes through poll(2). It is not an os.File, because the
	// runtime's own poller would consume them.
	watch int
	// latest is the reading that began last. It serves until it is outdated, by a
	// change that is known to have come after its beginning.
	latest   *reading
	outdated staleness
	// next begins when latest has ended.
	next *reading
}

// staleness is how much of what is known may be out of date. Each includes those before it.
type staleness int

const (
	nothing staleness = iota
	allOptions
	allMounts
	allPlaces
)

// reading brings the index up to date once.
type reading struct {
	began time.Time
	// places has what was found at resolved paths since. The table's lock guards it.
	places map[string]PathState
	// mountInfo supplies what statmount leaves out.
	mountInfo func() (string, error)
	// done is closed once the rest is set.
	done    chan struct{}
	skipped int
	err     error
}

// Open starts watching the mount table. Where there is none to read, the Table
// gives no evidence.
func Open(log *slog.Logger) *Table {
	watch, err := unix.Open(mountInfo, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		log.Warn("cannot watch the mount table", "error", err)
		watch = -1
	}
	none := &reading{done: make(chan struct{})}
	close(none.done)
	return &Table{
		log: log, listing: &listing{}, text: readMountInfo, index: newIndex(), watch: watch, latest: none, outdated: allPlaces,
		guard: wait.NewGuard(), probes: probes{log: log, questions: map[topic]*question{}}, ext4: ext4Watch{root: "/"},
		nfs: traffic{file: "/proc/self/mountstats", parse: nfsCounters},
		smb: traffic{file: "/proc/fs/cifs/Stats", parse: smbCounters, logins: "/proc/fs/cifs/DebugData"},
	}
}

// Close ends the probes.
func (t *Table) Close() {
	t.probes.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watch >= 0 {
		_ = unix.Close(t.watch) // read-only
		t.watch = -1
	}
}

// Refresh makes the next looks read their mounts' options again. The kernel announces
// mounts and unmounts, but not a superblock that another namespace remounts.
func (t *Table) Refresh() { t.outdate(allOptions) }

func (t *Table) outdate(d staleness) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.outdated = max(t.outdated, d)
}

// search runs find under the lock, on an index with every change that was made before the call.
func (t *Table) search(deadline time.Time, find func(*reading, *index)) error {
	r := t.current()
	if r == nil || !wait.ClosesWithin(r.done, time.Until(deadline)) {
		return wait.ErrNoAnswer
	}
	if r.err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		find(r, t.index)
	}
	return r.err
}

// current returns the first reading that is sure to show all changes so far. It
// returns nil while a reading is overdue, since waiting again would be in vain.
func (t *Table) current() *reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !wait.Closed(t.latest.done) && time.Since(t.latest.began) > lookTimeout {
		return nil
	}
	if t.upToDate() {
		return t.latest
	}
	if t.next == nil {
		t.next = &reading{done: make(chan struct{}), mountInfo: sync.OnceValues(func() (string, error) { return readMountInfo(0) })}
		go t.readAfter(t.latest, t.next)
	}
	return t.next
}

// upToDate reports whether latest shows all changes so far. The caller holds the lock.
func (t *Table) upToDate() bool {
	if t.outdated < allMounts && changed(t.watch) {
		t.outdated = allMounts
	}
	return t.outdated == nothing
}

func (t *Table) readAfter(previous, r *reading) {
	defer close(r.done)
	<-previous.done
	t.mu.Lock()
	outdated := t.outdated
	if changed(t.watch) { // this reading will show what has changed up to here
		outdated = max(outdated, allMounts)
	}
	if previous.err != nil {
		outdated = allPlaces
	}
	t.latest, t.next, t.outdated, r.began = r, nil, nothing, time.Now()
	t.mu.Unlock()

	c, err := t.changes(outdated)
	t.mu.Lock()
	t.index.apply(c)
	t.mu.Unlock()
	if r.skipped = c.skipped; err != nil {
		r.err = fmt.Errorf("%w: %w", errUnread, err)
		t.Refresh()
	}
	switch {
	case err != nil && previous.err == nil:
		t.log.Error("cannot read the mount table; nothing is undone until it can be read", "error", err)
	case r.skipped > previous.skipped:
		// The lines are not shown, since their options may hold a password.
		t.log.Warn("skipped lines of the mount table that cannot be read", "lines", r.skipped)
	}
}

func (t *Table) changes(outdated staleness) (change, error) {
	if t.listing != nil {
		if outdated == allOptions {
			return change{}, nil // each look asks for those of its own mount
		}
		c, err := t.listing.changes(t.index, outdated == allPlaces)
		if err == nil || errors.Is(err, unix.ENOMEM) {
			return c, err
		}
		t.log.Debug("cannot list the mount table; reading all of mountinfo after each change", "error", err)
		t.listing = nil
	}
	text, err := t.text(t.size)
	if err != nil {
		return change{}, err
	}
	t.size = len(text)
	return changesIn(text, t.index), nil
}

// changed reports whether the table has changed since fd was opened or last asked.
func changed(fd int) bool {
	if fd < 0 {
		return true
	}
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}, 0) //nolint:gosec // a file descriptor
		if !errors.Is(err, unix.EINTR) {
			return n != 0 || err != nil
		}
	}
}
