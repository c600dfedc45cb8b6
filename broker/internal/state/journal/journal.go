// Package journal remembers stages, publishes and attachments across restarts
// (G10). Records live in memory; one writer stores changes in shared commits,
// and only that writer ever touches the disk (G11).
package journal

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/internal/wait"
)

// closeLimit is how long a shutdown waits for the disk.
const closeLimit = 2 * time.Second

// Store is where a journal keeps its records.
type Store interface {
	// Commit applies all the changes or none, and returns once they are durable.
	// With no changes it still writes, to show whether it can.
	Commit(changes []Change) error
	Close() error
}

// Prober is a store that can try its disk, and store nothing.
type Prober interface {
	Probe() error
}

// ErrNotStored marks a commit that is sure not to have reached the disk. Any other that fails may have.
var ErrNotStored = errors.New("nothing was stored")

var errLost = errors.New("the journal's file was deleted or replaced")

// startsAnew reports whether a store that failed with err needs every record in the next commit.
func startsAnew(err error) bool { return errors.Is(err, errLost) || errors.Is(err, errDamaged) }

// Change is one record to store or, if Deleted, to remove.
type Change struct {
	Driver string `json:"driver"`
	Record Record `json:"record"`
	// Lease is the time since boot up to which the intent proves a first attempt to a later run.
	Lease   time.Duration `json:"lease,omitempty"`
	Deleted bool          `json:"-"`
}

// Journal holds the records of all drivers.
type Journal struct {
	// file is the store if that is a real one, and is otherwise empty.
	file *file
	boot Boot
	disk Store
	log  *slog.Logger
	wake wait.Signal
	// opened closes once the file has been read, and the first commit has ended or is overdue.
	stop, done, opened chan struct{}
	commits, failures  atomic.Uint64

	mu    sync.Mutex
	books map[string]*Book
	// dirty goes into the next batch; writing is in the current one.
	dirty, writing map[entry]bool
	next, current  *batch
	// checkDue asks for a commit even if nothing has changed.
	checkDue bool
	health   health
	leases   leases
	// unread is nil once the store's records are in memory.
	unread *unread
}

type entry struct {
	book *Book
	key  Key
}

// Boot is one run of the machine.
type Boot struct {
	ID string
	// Uptime is the clock of leases. No one can set it back, as they can the date.
	Uptime func() time.Duration
}

// thisBoot falls back on a random ID, under which a restart counts as a reboot.
func thisBoot() Boot {
	boot := Boot{ID: rand.Text(), Uptime: func() time.Duration {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel that Go runs on has this clock
		return time.Duration(now.Nano())
	}}
	if id, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		boot.ID = strings.TrimSpace(string(id))
	}
	return boot
}

// SimulatedBoot returns a boot whose clock is the date, which tests can control.
func SimulatedBoot(id string) Boot {
	return Boot{ID: id, Uptime: func() time.Duration { return time.Duration(time.Now().UnixNano()) }}
}

// Open returns the journal at path at once, and reads the file in the background.
// A file that is damaged or from a newer release is moved aside, and one that
// cannot be read or written is tried again. The file is left alone while locked
// returns an error, which says that another process may be using it.
func Open(path string, locked func() error, log *slog.Logger) *Journal {
	disk := &file{path: path, locked: locked, log: log}
	return Start(disk, disk.read, thisBoot(), log)
}

// Start is Open for any store. It calls read until that succeeds.
func Start(disk Store, read func() ([]*Change, error), boot Boot, log *slog.Logger) *Journal {
	j := newJournal(disk, boot, log)
	if f, ok := disk.(*file); ok {
		j.file = f
	}
	j.unread = &unread{superseded: map[entry]bool{}}
	j.health.fail(errUnread)
	go func() {
		defer close(j.done)
		if j.load(read) {
			j.writeLoop()
		}
	}()
	return j
}

// New returns a journal on any store, holding the records given.
func New(disk Store, stored []Change, boot string, log *slog.Logger) *Journal {
	j := newJournal(disk, SimulatedBoot(boot), log)
	for _, c := range stored {
		j.adopt(&c)
	}
	close(j.opened)
	go func() {
		defer close(j.done)
		j.writeLoop()
	}()
	return j
}

func newJournal(disk Store, boot Boot, log *slog.Logger) *Journal {
	return &Journal{
		file: &file{}, boot: boot, disk: disk, log: log,
		wake: wait.NewSignal(), stop: make(chan struct{}), done: make(chan struct{}), opened: make(chan struct{}),
		books: map[string]*Book{}, dirty: map[entry]bool{}, next: &batch{done: make(chan struct{})},
		health: health{failed: make(chan struct{})},
		leases: leases{firsts: map[entry]bool{}, onDisk: map[entry]time.Duration{}, offered: map[entry]time.Duration{}},
	}
}

// Book returns one driver's records.
func (j *Journal) Book(driver string) *Book {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.book(driver)
}

func (j *Journal) book(driver string) *Book {
	if j.books[driver] == nil {
		j.books[driver] = &Book{journal: j, driver: driver, records: map[Key]*Record{}, byVolume: index{}, byPath: index{}}
	}
	return j.books[driver]
}

// Len returns the number of records in all books.
func (j *Journal) Len() (records int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, book := range j.books {
		records += len(book.records)
	}
	return records
}

// Commits counts the commits of changes that reached the disk.
func (j *Journal) Commits() uint64 { return j.commits.Load() }

// Failures counts the commits that failed or were overdue.
func (j *Journal) Failures() uint64 { return j.failures.Load() }

// Close is a clean shutdown. Open intents lose their claim to be first, because
// calls may reach the driver without the broker before it runs again. If the
// disk does not answer, their leases run out instead.
func (j *Journal) Close() error {
	close(j.stop)
	err := wait.Within(closeLimit, func() error {
		<-j.done
		if !j.withdrawFirsts() {
			return errors.Join(errUnread, j.disk.Close())
		}
		err := j.commit()
		if startsAnew(err) {
			err = j.commit()
		}
		return errors.Join(err, j.disk.Close())
	})
	if errors.Is(err, wait.ErrNoAnswer) {
		j.file.abandon()
	}
	return err
}

// withdrawFirsts reports whether the store has been read, and so may be written.
func (j *Journal) withdrawFirsts() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for e := range j.leases.firsts {
		e.book.apply(e.key, FirstWithdrawn{})
	}
	return j.unread == nil
}

// Discard is a store that keeps nothing.
type Discard struct{}

// Commit succeeds.
func (Discard) Commit([]Change) error { return nil }

// Close succeeds.
func (Discard) Close() error { return nil }
