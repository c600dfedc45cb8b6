// Package journal remembers stages, publishes and attachments across restarts
// (G10). Records live in memory; one writer stores changes in shared commits.
package journal

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// rewriteAfter is how soon changes that could not be stored are tried again.
const rewriteAfter = time.Second

// Store is where a journal keeps its records.
type Store interface {
	// Commit applies all the changes or none, and returns once they are durable.
	Commit(changes []Change) error
	Close() error
}

// Change is one record to store or, if Deleted, to remove.
type Change struct {
	Driver  string `json:"driver"`
	Record  Record `json:"record"`
	Deleted bool   `json:"-"`
}

// Journal holds the records of all drivers.
type Journal struct {
	boot              string
	disk              Store
	log               *slog.Logger
	wake, stop, done  chan struct{}
	commits, failures atomic.Uint64

	mu    sync.Mutex
	books map[string]*Book
	// dirty goes into the next batch; writing is in the current one.
	dirty         map[entry]bool
	writing       map[entry]Record
	next, current *batch
	storedIntents map[entry]bool
}

type entry struct {
	book *Book
	key  Key
}

type batch struct {
	done chan struct{}
	err  error
}

// Commit is a write on its way to disk. The zero value has nothing to wait for.
type Commit struct{ batch *batch }

// Wait returns nil once the write is on disk. After an error the write stays
// in memory, and is tried again.
func (c Commit) Wait(limit time.Duration) error {
	if c.batch == nil {
		return nil
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-c.batch.done:
		return c.batch.err
	case <-timer.C:
		return errors.New("the disk did not answer within " + limit.String())
	}
}

// Open reads the journal at path, or starts one. A file that is damaged or from
// a newer release is moved aside, and one that cannot be written is tried again
// with each commit: neither is an error, since the broker must serve anyway.
// The caller makes sure that no other process uses the file.
func Open(path string, log *slog.Logger) (*Journal, error) {
	disk, stored, err := openFile(path, log)
	if err != nil {
		return nil, err
	}
	return New(disk, stored, bootID(), log), nil
}

// New returns a journal on any store, holding the records given.
func New(disk Store, stored []Change, boot string, log *slog.Logger) *Journal {
	j := &Journal{
		boot: boot, disk: disk, log: log,
		wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{}),
		books: map[string]*Book{}, dirty: map[entry]bool{}, storedIntents: map[entry]bool{},
		next: &batch{done: make(chan struct{})},
	}
	for _, c := range stored {
		book, r := j.Book(c.Driver), c.Record.reopen(boot)
		book.put(r)
		if !r.Intent.IsZero() {
			j.storedIntents[entry{book, r.Key}] = true
		}
	}
	go j.writeLoop()
	return j
}

// bootID falls back on a random ID, under which a restart counts as a reboot.
func bootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return rand.Text()
	}
	return strings.TrimSpace(string(id))
}

// Book returns one driver's records.
func (j *Journal) Book(driver string) *Book {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.books[driver] == nil {
		j.books[driver] = &Book{journal: j, driver: driver, records: map[Key]Record{}, byVolume: index{}, byPath: index{}}
	}
	return j.books[driver]
}

// Commits counts the commits that reached the disk.
func (j *Journal) Commits() uint64 { return j.commits.Load() }

// Failures counts the commits that did not.
func (j *Journal) Failures() uint64 { return j.failures.Load() }

// Close is a clean shutdown. Open intents lose their claim to be first, because
// calls may reach the driver without the broker before it runs again.
func (j *Journal) Close() error {
	close(j.stop)
	<-j.done
	j.mu.Lock()
	for _, book := range j.books {
		for key, r := range book.records {
			if r.Intent.First {
				r.Intent.First = false
				book.records[key], j.dirty[entry{book, key}] = r, true
			}
		}
	}
	j.mu.Unlock()
	return errors.Join(j.commit(), j.disk.Close())
}

func (j *Journal) store(e entry) Commit {
	j.dirty[e] = true
	select {
	case j.wake <- struct{}{}:
	default:
	}
	return Commit{j.next}
}

func (j *Journal) flush(e entry) Commit {
	if j.dirty[e] {
		return j.store(e)
	}
	if _, ok := j.writing[e]; ok {
		return Commit{j.current}
	}
	return Commit{}
}

func (j *Journal) writeLoop() {
	defer close(j.done)
	var again <-chan time.Time
	for {
		select {
		case <-j.wake:
		case <-again:
		case <-j.stop:
			return
		}
		// On one thread this loop runs next after its waker. Calls that are ready go first, and share the commit.
		runtime.Gosched()
		switch err := j.commit(); {
		case err != nil && again == nil:
			j.log.Error("cannot write the journal; nothing new will be undone until it can be written", "error", err)
			fallthrough
		case err != nil:
			again = time.After(rewriteAfter)
		case again != nil:
			j.log.Info("the journal can be written again")
			again = nil
		}
	}
}

// commit stores all that is dirty in one transaction.
func (j *Journal) commit() error {
	changes := j.beginBatch()
	if len(changes) == 0 {
		return nil
	}
	err := j.disk.Commit(changes)
	j.endBatch(err)
	return err
}

func (j *Journal) beginBatch() []Change {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.dirty) == 0 {
		return nil
	}
	changes := make([]Change, 0, len(j.dirty))
	j.writing = make(map[entry]Record, len(j.dirty))
	for e := range j.dirty {
		r, exists := e.book.records[e.key]
		r.Key = e.key
		j.writing[e] = r
		changes = append(changes, Change{Driver: e.book.driver, Record: r, Deleted: !exists})
	}
	clear(j.dirty)
	j.current, j.next = j.next, &batch{done: make(chan struct{})}
	return changes
}

func (j *Journal) endBatch(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for e, r := range j.writing {
		switch {
		case err != nil:
			j.dirty[e] = true
		case r.Intent.IsZero():
			delete(j.storedIntents, e)
		default:
			j.storedIntents[e] = true
		}
	}
	if err != nil {
		j.failures.Add(1)
	} else {
		j.commits.Add(1)
	}
	j.writing, j.current.err = nil, err
	close(j.current.done)
}

// Discard is a store that keeps nothing.
type Discard struct{}

// Commit succeeds.
func (Discard) Commit([]Change) error { return nil }

// Close succeeds.
func (Discard) Close() error { return nil }
