package journal

import (
	"errors"
	"runtime/debug"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/internal/wait"
)

var errUnread = errors.New("the journal has not been read yet")

// unread is what a journal keeps while it serves without its stored records.
// Until they come it knows as little as after their loss, and writes nothing.
type unread struct {
	// leasesEnd is when every lease of an earlier run has run out. It is 0 until a front opens.
	leasesEnd time.Duration
	// superseded are the keys whose stored record a call of this run has outdated.
	superseded map[entry]bool
}

// AwaitOpen waits until the file has been read and tried for writing. It gives
// up once the reading has got no further for patience.
func (j *Journal) AwaitOpen(patience time.Duration) {
	for before := int64(-1); j.file.piecesRead.Load() > before; {
		before = j.file.piecesRead.Load()
		if wait.ClosesWithin(j.opened, patience) {
			return
		}
	}
}

func (j *Journal) markOpened() {
	if !wait.Closed(j.opened) {
		close(j.opened)
	}
}

// Serving must be called right before each try to open a front. An earlier broker
// may have served there, and renewed its leases, up to this moment.
func (j *Journal) Serving() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.unread != nil {
		if j.unread.leasesEnd == 0 {
			j.log.Error("serving before the journal has been read; until it is, nothing is undone and no earlier edit is pinned", "error", j.health.problem)
		}
		j.unread.leasesEnd = j.boot.Uptime() + leaseTime + time.Second
	}
}

// Loaded reports whether the stored records are in memory.
func (b *Book) Loaded() bool {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	return b.journal.unread == nil
}

// Supersede says that a teardown is sent for the key, which may have a record that has
// not been read yet. An attachment's key without a location stands for every node.
func (b *Book) Supersede(key Key) {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	if u := b.journal.unread; u != nil && key.fits() {
		u.superseded[entry{b, key}] = true
	}
}

// load reports whether the records were read before the journal was closed.
func (j *Journal) load(read func() ([]*Change, error)) bool {
	stored, err := read()
	for ; err != nil; stored, err = read() {
		j.lockAndFail(errors.Join(errUnread, err))
		if wait.ClosesWithin(j.stop, rewriteAfter) {
			return false
		}
	}
	if len(stored) >= many {
		// An idle broker would keep the garbage of decoding for minutes.
		defer func() { go debug.FreeOSMemory() }()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, c := range stored {
		j.adopt(c)
		stored[i] = nil
	}
	if j.unread.leasesEnd != 0 {
		j.log.Info("the journal has been read, and joined with the calls since the start", "records", len(stored))
	}
	j.unread, j.checkDue = nil, true
	j.health.mend()
	j.wake.Send()
	return true
}

// adopt takes a stored record into memory. What this run has seen of the key is newer, and wins.
func (j *Journal) adopt(c *Change) {
	book, lease := j.book(c.Driver), j.leaseOf(c)
	e, r := entry{book, c.Record.Key}, c.Record.reopen(j.boot.ID)
	if lease != 0 {
		j.leases.onDisk[e] = lease
	}
	// Once calls have been served without the record, it no longer shows all that happened at its path.
	late := j.unread != nil && j.unread.leasesEnd != 0
	r.Intent.First = lease != 0 && !late
	if c.Lease != 0 {
		j.dirty[e] = true // to renew its lease, or to end it
		j.wake.Send()
	}
	newer, known := book.records[e.key]
	switch {
	case j.unread.outdates(e):
		j.dirty[e] = true
	case known:
		book.put(newer.joined(r))
		j.dirty[e] = true
	default:
		c.Record = r // A second copy of every record would double the peak of memory.
		book.add(&c.Record)
	}
}

func (u *unread) outdates(e entry) bool {
	if u == nil {
		return false
	}
	everyNode := entry{e.book, Key{Subject: method.Attach, Volume: e.key.Volume}}
	return u.superseded[e] || e.key.Subject == method.Attach && u.superseded[everyNode]
}

// joined adds what an earlier run knew to a record that was made without it.
func (r Record) joined(earlier Record) Record {
	union := func(a, b []wire.InstanceID) []wire.InstanceID {
		return slices.Concat(a, without(b, append(slices.Clip(a), r.Success.Instance)...))
	}
	r.Doubts, r.Removing = union(r.Doubts, earlier.Doubts), union(r.Removing, earlier.Removing)
	if r.Success.IsZero() && (!earlier.Success.IsZero() || len(earlier.Doubts) > 0) {
		// The driver has accepted nothing since, so it still holds what the earlier run set up.
		r.Success, r.Pins, r.AttachedAs, r.LeftMount = earlier.Success, earlier.Pins, earlier.AttachedAs, earlier.LeftMount
		r.Intent, r.Seen = Intent{}, earlier.Seen
	}
	return r
}
