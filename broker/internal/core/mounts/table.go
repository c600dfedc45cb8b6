// Package mounts reads the mount table and says what is at a path. It never
// mounts or unmounts, and never touches a mounted path in this process.
package mounts

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// errSlow is the end of a wait for the table or for a directory.
var errSlow = errors.New("did not answer in time")

// Table is this process's mount table. It is parsed again only after a change,
// and once for all who wait.
type Table struct {
	log     *slog.Logger
	read    func(sizeHint int) (string, error)
	lookers lookers
	probes  probes

	mu sync.Mutex
	// watch reports changes through poll(2). It is not an os.File, because the
	// runtime's own poller would consume them.
	watch int
	// latest is the parse that began last. It serves until it is outdated, by a
	// change that is known to have come after its beginning.
	latest   *parse
	outdated bool
	// next begins when latest has ended.
	next *parse
}

// parse is one reading of the table.
type parse struct {
	began time.Time
	// done is closed once the rest is set.
	done     chan struct{}
	snapshot *snapshot
	err      error
}

// Open starts watching the mount table. Where there is none to read, the Table
// gives no evidence.
func Open(log *slog.Logger) (*Table, error) {
	watch, err := unix.Open(mountInfo, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		log.Warn("cannot watch the mount table", "error", err)
		watch = -1
	}
	none := &parse{done: make(chan struct{}), snapshot: &snapshot{}}
	close(none.done)
	return &Table{
		log: log, read: readMountInfo, watch: watch, latest: none, outdated: true,
		lookers: lookers{slots: make(chan struct{}, maxLookers), overdue: map[string]int{}},
		probes:  probes{log: log, questions: map[Filesystem]*question{}},
	}, nil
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

// Refresh makes the next look parse the table again. The kernel announces
// mounts and unmounts, but not a superblock that another namespace remounts.
func (t *Table) Refresh() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.outdated = true
}

// snapshot returns the table with every change that was made before the call.
func (t *Table) snapshot(deadline time.Time) (*snapshot, error) {
	p := t.current()
	if p == nil || !closesBy(p.done, deadline) {
		return nil, errSlow
	}
	return p.snapshot, p.err
}

// current returns the first parse that is sure to show all changes so far. It
// returns nil while a parse is overdue, since waiting again would be in vain.
func (t *Table) current() *parse {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !isClosed(t.latest.done) && time.Since(t.latest.began) > lookTimeout {
		return nil
	}
	if t.next != nil {
		return t.next
	}
	if !t.outdated && !changed(t.watch) {
		return t.latest
	}
	t.next = &parse{done: make(chan struct{})}
	go t.parseAfter(t.latest, t.next)
	return t.next
}

func (t *Table) parseAfter(previous, p *parse) {
	defer close(p.done)
	<-previous.done
	t.mu.Lock()
	changed(t.watch) // this parse will show what has changed up to here
	t.latest, t.next, t.outdated, p.began = p, nil, false, time.Now()
	t.mu.Unlock()

	text, err := t.read(previous.snapshot.size)
	if p.snapshot, p.err = newSnapshot(text), err; err != nil {
		t.Refresh()
	}
	switch {
	case err != nil && previous.err == nil:
		t.log.Error("cannot read the mount table; nothing is undone until it can be read", "error", err)
	case p.snapshot.skipped > previous.snapshot.skipped:
		// The lines are not shown, since their options may hold a password.
		t.log.Warn("skipped lines of the mount table that cannot be read", "lines", p.snapshot.skipped)
	}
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

func closesBy(done chan struct{}, deadline time.Time) bool {
	if isClosed(done) {
		return true
	}
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()
	select {
	case <-done:
	case <-timeout.C:
	}
	return isClosed(done)
}
