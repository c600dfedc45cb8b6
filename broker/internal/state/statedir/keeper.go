package statedir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

const (
	checkLockEvery = time.Second
	// probeEvery and hungAfter together keep any trouble from going unseen for 10 s.
	probeEvery = 4 * time.Second
	hungAfter  = 3 * time.Second
)

var errHung = fmt.Errorf("the disk did not answer within %s", hungAfter)

// Keeper holds a state directory for a running broker. Its one goroutine keeps the
// lock, tries the disk and saves the broker's files, so nothing else need wait on them.
type Keeper struct {
	dir  Dir
	log  *slog.Logger
	save func() error
	kick wait.Signal
	done chan struct{}
	stop context.CancelFunc

	mu sync.Mutex
	// lock is nil while notLocked says why.
	lock      *os.File
	notLocked error
	problem   error
	// began is when the round that is under way did, if one is. saved closes when the next has ended.
	began time.Time
	saved chan struct{}
}

// Keep takes the directory's lock as Lock does. If there can be no lock, or the disk
// hangs, the keeper goes on trying. It calls save every few seconds while it has the lock.
func (d Dir) Keep(ctx context.Context, waiting func(), save func() error, log *slog.Logger) *Keeper {
	k := &Keeper{dir: d, log: log.With("stateDir", d.path), save: save, kick: wait.NewSignal(), done: make(chan struct{}), saved: make(chan struct{})}
	k.lock, k.notLocked = d.Lock(ctx, waiting)
	if ctx.Err() == nil {
		k.report(k.notLocked)
	}
	ctx, k.stop = context.WithCancel(context.WithoutCancel(ctx))
	go k.run(ctx)
	return k
}

// Locked returns nil while this process is the directory's one broker.
func (k *Keeper) Locked() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.notLocked
}

// Problem says why the directory cannot be written, if it cannot.
func (k *Keeper) Problem() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.problem
}

// Save has the broker's files saved now. It waits a second at most, and not at all
// for a disk that is known to hang. It reports whether the disk answered.
func (k *Keeper) Save() (answered bool) {
	k.mu.Lock()
	saved, left := k.saved, answerWithin
	if !k.began.IsZero() {
		left -= time.Since(k.began)
	}
	k.mu.Unlock()
	k.kick.Send()
	return wait.ClosesWithin(saved, left) && !k.dir.reads.Hung(k.dir.path)
}

// Stop ends the saving, and waits a second at most for what is under way.
func (k *Keeper) Stop() {
	k.stop()
	wait.ClosesWithin(k.done, answerWithin)
}

// Unlock lets the next broker in, also while a write that hangs keeps this process from ending.
func (k *Keeper) Unlock() {
	k.stop()
	k.setLock(nil, errors.New("the broker has stopped"))
}

func (k *Keeper) run(ctx context.Context) {
	defer close(k.done)
	tick := time.NewTicker(checkLockEvery)
	defer tick.Stop()
	for probed := (time.Time{}); ctx.Err() == nil; {
		if time.Since(probed) >= probeEvery || k.Problem() != nil || !k.hasLock() {
			probed = time.Now()
			k.round(ctx)
		}
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-k.kick:
			probed = time.Time{}
		}
	}
}

func (k *Keeper) round(ctx context.Context) {
	k.mu.Lock()
	saved := k.saved
	k.began, k.saved = time.Now(), make(chan struct{})
	k.mu.Unlock()
	defer close(saved)

	watchdog := time.AfterFunc(hungAfter, func() { k.report(errHung) })
	err := k.relock(ctx)
	if err == nil {
		k.dir.removeUnfinished()
		// Each goes on if the other fails: a full disk may still take a socket, or a small file.
		err = cmp.Or(k.save(), k.dir.probe())
	}
	if watchdog.Stop() {
		k.report(err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.began = time.Time{}
}

func (k *Keeper) hasLock() bool {
	k.mu.Lock()
	lock := k.lock
	k.mu.Unlock()
	if lock == nil {
		return false
	}
	there, err := k.dir.is(lock)
	return there && err == nil
}

// relock makes sure that the lock is on the directory that is at the path now.
func (k *Keeper) relock(ctx context.Context) error {
	k.mu.Lock()
	old := k.lock
	k.mu.Unlock()
	if old != nil {
		if there, err := k.dir.is(old); there || err != nil {
			return err
		}
		k.log.Error("THE STATE DIRECTORY WAS DELETED; making it again, with all that the broker knows")
	}
	// The old lock goes last, so that a broker that waits for it finds the new one taken.
	lock, err := k.dir.tryLock()
	if ctx.Err() != nil && lock != nil {
		return errors.Join(ctx.Err(), lock.Close())
	}
	if err == nil && old != nil {
		_ = lock.Chmod(0o700) // the admin socket's listener may have made the directory first
	}
	k.setLock(lock, err)
	return err
}

func (k *Keeper) setLock(lock *os.File, notLocked error) {
	k.mu.Lock()
	old := k.lock
	k.lock, k.notLocked = lock, notLocked
	k.mu.Unlock()
	if old != nil {
		_ = wait.Within(answerWithin, old.Close) // nothing was written to it
	}
}

func (k *Keeper) report(problem error) {
	k.mu.Lock()
	before := k.problem
	k.problem = problem
	k.mu.Unlock()
	switch {
	case problem != nil && before == nil:
		k.log.Error("THE STATE DIRECTORY CANNOT BE WRITTEN; calls are served all the same, but what the broker knows is lost at a restart", "error", problem)
	case problem == nil && before != nil:
		k.log.Info("the state directory can be written again")
	}
}
