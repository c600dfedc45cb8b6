package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

const lockPoll = 20 * time.Millisecond

// Lock makes this process the directory's one broker, until the result is
// closed or the process ends. While another holds the lock, it calls waiting
// once and waits for as long as ctx allows.
//
// The lock is on the directory itself, so it works on a full or read-only disk.
func (d Dir) Lock(ctx context.Context, waiting func()) (io.Closer, error) {
	if err := d.Create(); err != nil {
		return nil, err
	}
	dir, err := os.Open(d.path)
	if err != nil {
		return nil, err
	}
	if err := flock(ctx, dir, sync.OnceFunc(waiting)); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	d.sweepParts()
	return dir, nil
}

// LockFile keeps other processes from updating the named file, until the
// result is closed.
func (d Dir) LockFile(ctx context.Context, name string) (io.Closer, error) {
	if d.denied != nil {
		return nil, d.denied
	}
	f, err := os.OpenFile(d.Path(name+".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	d.handToOwner(f)
	if err := flock(ctx, f, func() {}); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// flock polls, because a blocked flock cannot be cancelled.
func flock(ctx context.Context, f *os.File, waiting func()) error {
	for {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) //nolint:gosec // a descriptor fits an int
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, syscall.EINTR) {
			return fmt.Errorf("lock %s: %w", f.Name(), err)
		}
		waiting()
		select {
		case <-ctx.Done():
			return fmt.Errorf("lock %s: %w", f.Name(), ctx.Err())
		case <-time.After(lockPoll):
		}
	}
}
