package journal

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

const (
	// slowAfter is how long a commit may take before the disk counts as sick.
	slowAfter = time.Second
	// rewriteAfter is how soon a sick disk is tried again.
	rewriteAfter = time.Second
)

var errSlow = fmt.Errorf("the disk did not answer within %s", slowAfter)

// health says whether the disk is sick: whether its last commit failed or was slow.
type health struct {
	problem error
	// failed is closed while there is a problem.
	failed chan struct{}
}

// fail reports whether the problem is the first since the disk was well.
func (h *health) fail(problem error) bool {
	first := h.problem == nil
	if h.problem = problem; first {
		close(h.failed)
	}
	return first
}

// mend reports whether there was a problem.
func (h *health) mend() bool {
	if h.problem == nil {
		return false
	}
	*h = health{failed: make(chan struct{})}
	return true
}

// Problem says why the journal is in memory only, if it is.
func (j *Journal) Problem() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.health.problem
}

// Check has the journal write now, and so find out whether its file is still there.
func (j *Journal) Check() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.checkDue = true
	j.wake.Send()
}

type batch struct {
	done chan struct{}
	err  error
}

// Commit is a write on its way to disk. The zero value has nothing to wait for.
type Commit struct {
	batch   *batch
	journal *Journal
	// refused is why the write was not even begun.
	refused error
}

// Wait returns nil once the write is on disk. It does not wait for a disk that is
// known to be sick. After an error the write stays in memory, and is tried again.
func (c Commit) Wait(limit time.Duration) error {
	if c.batch == nil {
		return c.refused
	}
	j := c.journal
	j.mu.Lock()
	failed := j.health.failed
	j.mu.Unlock()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-c.batch.done:
	case <-failed:
	case <-timer.C:
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case wait.Closed(c.batch.done):
		return c.batch.err
	case j.health.problem != nil:
		return j.health.problem
	default:
		return errors.New("the call has used up its time for waiting on the disk")
	}
}

// Unsaved returns a commit that has failed already.
func Unsaved(why error) Commit { return Commit{refused: why} }

func (j *Journal) flush(e entry) Commit {
	switch {
	case j.dirty[e]:
		j.wake.Send()
		return Commit{batch: j.next, journal: j}
	case j.writing[e]:
		return Commit{batch: j.current, journal: j}
	default:
		return Commit{}
	}
}

func (j *Journal) writeLoop() {
	var renewal <-chan time.Time
	for {
		wake, again := j.wake, (<-chan time.Time)(nil)
		j.mu.Lock()
		if j.health.problem != nil {
			wake, again = nil, time.After(rewriteAfter)
		}
		if renewal == nil && len(j.leases.firsts) > 0 {
			renewal = time.After(renewEvery)
		}
		j.mu.Unlock()
		select {
		case <-wake:
		case <-again:
			j.Check()
		case <-renewal:
			renewal = nil
			j.renewLeases()
		case <-j.stop:
			return
		}
		// On one thread this goroutine would run right after the call that woke it.
		// Yielding lets other ready calls add their changes to the same commit.
		runtime.Gosched()
		_ = j.commit() // endBatch has reported it
	}
}

// commit stores all that is dirty in one transaction.
func (j *Journal) commit() error {
	// A write cannot be taken back while it hangs, and its lease would hold up an OK.
	// So no lease is sent to a disk that had failed before the call began.
	if prober, ok := j.disk.(Prober); ok && j.leaseDue() {
		if _, err := j.watched(prober.Probe); err != nil {
			j.lockAndFail(err)
		}
	}
	changes, due := j.beginBatch()
	if !due {
		return nil
	}
	slow, err := j.watched(func() error { return j.disk.Commit(changes) })
	j.endBatch(changes, slow, err)
	return err
}

// watched has the disk count as sick from the moment that write is overdue.
func (j *Journal) watched(write func() error) (slow bool, err error) {
	reported := make(chan struct{})
	watchdog := time.AfterFunc(slowAfter, func() {
		defer close(reported)
		j.lockAndFail(errSlow)
	})
	err = write()
	if slow = !watchdog.Stop(); slow {
		<-reported
	}
	return slow, err
}

func (j *Journal) beginBatch() (changes []Change, due bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.dirty) == 0 && !j.checkDue {
		return nil, false
	}
	changes = make([]Change, 0, len(j.dirty))
	for e := range j.dirty {
		r := e.book.get(e.key)
		exists := r.Exists()
		r.Key = e.key
		c := Change{Driver: e.book.driver, Record: r, Deleted: !exists}
		j.grantLease(e, &c)
		changes = append(changes, c)
	}
	j.writing, j.dirty, j.checkDue = j.dirty, map[entry]bool{}, false
	j.current, j.next = j.next, &batch{done: make(chan struct{})}
	return changes, true
}

func (j *Journal) endBatch(changes []Change, slow bool, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.fail(err)
		for e := range j.writing {
			j.dirty[e] = true
		}
	} else {
		if len(changes) > 0 {
			j.commits.Add(1)
		}
		if !slow && j.health.mend() {
			j.log.Info("the journal can be written again")
		}
	}
	j.recordLeases(changes, err)
	if startsAnew(err) {
		j.storeAll()
	}
	j.writing, j.current.err = nil, err
	close(j.current.done)
	j.markOpened()
}

func (j *Journal) fail(problem error) {
	j.failures.Add(1)
	if j.health.fail(problem) {
		j.log.Error("cannot write the journal; it goes on in memory, and nothing is undone until it can be written", "error", problem)
	}
	j.markOpened()
}

func (j *Journal) lockAndFail(problem error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.fail(problem)
}

func (j *Journal) storeAll() {
	for _, book := range j.books {
		for key := range book.records {
			j.dirty[entry{book, key}] = true
		}
	}
	j.checkDue = true
}
