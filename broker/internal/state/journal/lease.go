package journal

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

// A first intent on disk lets a later run undo what is at the path. If a caller
// has heard OK meanwhile, that is a live mount. So such an intent has a lease, and
// an OK waits until the intent is replaced on disk or the lease has run out.
const (
	// IntentLife is how long an open intent proves that a path holds nothing but
	// its leftover. Later, a caller may have reached the driver some other way.
	IntentLife = 10 * time.Minute
	// leaseTime is the longest wait of an OK. Less renewEvery, it is the time that
	// a broker has to restart in, if it is to undo what the last one left.
	leaseTime  = 30 * time.Second
	renewEvery = 10 * time.Second
)

type leases struct {
	// firsts are the records in memory whose intent is first.
	firsts map[entry]bool
	// onDisk has the end of each lease that may be on disk, as a time since boot.
	// offered has those of the commit that is under way.
	onDisk, offered map[entry]time.Duration
}

// track keeps firsts in step with a record.
func (l leases) track(e entry, r *Record) {
	if r.Intent.First {
		l.firsts[e] = true
	} else {
		delete(l.firsts, e)
	}
}

// deservesLease reports whether a later run should be able to take the intent for first.
func (r *Record) deservesLease() bool {
	fresh := len(r.Open) > 0 || time.Since(r.Intent.Renewed) <= IntentLife
	return r.Intent.First && !r.Intent.MemoryOnly && r.Success.IsZero() && fresh
}

// grantLease is called before the change is written, since even a write that fails
// may reach the disk. A sick disk gets no lease, so no OK waits for one that began
// after the trouble did.
func (j *Journal) grantLease(e entry, c *Change) {
	if j.health.problem != nil || !c.Record.deservesLease() {
		c.Record.Intent.First = false
		return
	}
	c.Lease = j.boot.Uptime() + leaseTime
	j.leases.offered[e] = c.Lease
}

// leaseDue reports whether the next commit would grant a lease.
func (j *Journal) leaseDue() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for e := range j.leases.firsts {
		if r := e.book.get(e.key); j.dirty[e] && r.deservesLease() {
			return j.health.problem == nil
		}
	}
	return false
}

// recordLeases notes what a commit that ended in err has left on disk.
func (j *Journal) recordLeases(changes []Change, err error) {
	if !errors.Is(err, ErrNotStored) {
		maps.Copy(j.leases.onDisk, j.leases.offered)
	}
	clear(j.leases.offered)
	for i := range changes {
		if c := &changes[i]; err == nil && c.Lease == 0 {
			delete(j.leases.onDisk, entry{j.books[c.Driver], c.Record.Key})
		}
	}
}

func (j *Journal) renewLeases() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for e := range j.leases.firsts {
		r := e.book.get(e.key)
		if r.deservesLease() {
			j.dirty[e] = true
		} else if len(r.Open) == 0 && time.Since(r.Intent.Renewed) > IntentLife {
			delete(j.leases.firsts, e)
			if _, stored := j.leases.onDisk[e]; stored {
				j.dirty[e] = true
			}
		}
	}
}

// leaseOf returns the end of a stored change's lease, or 0 if it has none left.
func (j *Journal) leaseOf(c *Change) time.Duration {
	now, end := j.boot.Uptime(), c.Lease
	if c.Record.Boot != j.boot.ID || end <= now || end > now+leaseTime {
		return 0
	}
	return end
}

// LeaseLeft returns how long a later run could still take the key's mount for a leftover.
func (b *Book) LeaseLeft(key Key) time.Duration {
	j := b.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.leaseLeft(entry{b, key})
}

func (j *Journal) leaseLeft(e entry) time.Duration {
	end := max(j.leases.onDisk[e], j.leases.offered[e])
	if j.unread != nil {
		end = j.unread.leasesEnd
	}
	if end == 0 {
		return 0
	}
	return max(0, end-j.boot.Uptime())
}

// AwaitLease waits until LeaseLeft is zero, or as long as it is now: a lease
// that is granted later belongs to a later attempt.
func (b *Book) AwaitLease(ctx context.Context, key Key) error {
	const poll = 100 * time.Millisecond
	for end := time.Now().Add(b.LeaseLeft(key)); b.LeaseLeft(key) > 0 && time.Now().Before(end); {
		if err := wait.Sleep(ctx, min(poll, time.Until(end))); err != nil {
			return err
		}
	}
	return nil
}
