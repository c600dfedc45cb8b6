package statedir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

const lockPoll = 20 * time.Millisecond

// Lock makes this process the directory's one broker, until the result is
// closed or the process ends. While another holds the lock, it calls waiting
// once and waits for as long as ctx allows.
//
// The lock is on the directory itself, so it works on a full or read-only disk.
func (d Dir) Lock(ctx context.Context, waiting func()) (*os.File, error) {
	waiting = sync.OnceFunc(waiting)
	for {
		dir, err := bounded(d, func() (*os.File, error) {
			if err := d.Create(); err != nil {
				return nil, err
			}
			return os.Open(d.path)
		})
		if err != nil {
			return nil, err
		}
		there := false
		if err = d.flock(ctx, dir, waiting); err == nil {
			there, err = d.is(dir)
		}
		if there {
			return dir, nil
		}
		go dir.Close() //nolint:errcheck // nothing was written, and the disk may hang
		if err != nil {
			return nil, err
		}
		// The directory was deleted during the wait, so its lock keeps no broker out.
	}
}

// tryLock is Lock without the wait.
func (d Dir) tryLock() (*os.File, error) {
	ctx, taken := context.WithCancel(context.Background())
	defer taken()
	lock, err := d.Lock(ctx, taken)
	if ctx.Err() != nil {
		return nil, errors.New("another broker has its lock; give each broker its own stateDir")
	}
	return lock, err
}

// is reports whether the open directory is the one at d's path.
func (d Dir) is(open *os.File) (bool, error) {
	return bounded(d, func() (bool, error) {
		now, err := os.Stat(d.path)
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		opened, openErr := open.Stat()
		if err := errors.Join(err, openErr); err != nil {
			return false, err
		}
		return os.SameFile(now, opened), nil
	})
}

// LockFile keeps other processes from updating the named file, until the
// result is closed.
func (d Dir) LockFile(ctx context.Context, name string) (io.Closer, error) {
	f, err := os.OpenFile(d.Path(name+".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	d.chownToDirOwner(f)
	if err := d.flock(ctx, f, func() {}); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// flock polls, because a blocked flock cannot be cancelled.
func (d Dir) flock(ctx context.Context, f *os.File, waiting func()) error {
	for {
		_, err := bounded(d, func() (struct{}, error) {
			return struct{}{}, syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) //nolint:gosec // a descriptor fits an int
		})
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, syscall.EINTR) {
			return fmt.Errorf("lock %s: %w", f.Name(), err)
		}
		waiting()
		if err := wait.Sleep(ctx, lockPoll); err != nil {
			return fmt.Errorf("lock %s: %w", f.Name(), err)
		}
	}
}
