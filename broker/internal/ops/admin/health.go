package admin

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/csiward/csiward/broker/internal/state/statedir"
	"github.com/csiward/csiward/internal/wait"
)

// Health is a pod's probe. It fails if no broker is running or it hangs, never because of a
// driver or a policy. With ready, it also fails until every front socket is open and the
// modules, which load behind the open fronts, have loaded. The text says what was found.
func (c Client) Health(ctx context.Context, ready bool) (string, error) {
	dir := c.dir()
	conn, err := dial(ctx, dir)
	if err != nil {
		return withoutSocket(dir, ready, err)
	}
	_ = conn.Close() // nothing was sent
	if !ready {
		// Its answer takes no lock that a driver or a policy could hold.
		return ask[string](ctx, dir, "health", struct{}{})
	}
	status, err := c.Status(ctx)
	if err != nil {
		return "", err
	}
	if reason := status.Unready(); reason != "" {
		return "", errors.New("not ready: " + reason)
	}
	return "ready", nil
}

// withoutSocket allows for a broker that has not read its state yet, and for
// one that serves on a full or read-only disk. A restart would help neither.
func withoutSocket(dir statedir.Dir, ready bool, cause error) (string, error) {
	if errors.Is(cause, wait.ErrNoAnswer) && !ready {
		return "cannot be asked: the disk of its state directory hangs", nil
	}
	if errors.Is(cause, fs.ErrPermission) || errors.Is(cause, wait.ErrNoAnswer) || !isLocked(dir) {
		return "", unanswered(dir, cause)
	}
	switch {
	case wait.Within(time.Second, func() error { return tryWrite(dir) }) != nil:
		return "alive, but cannot be asked: its state directory cannot be written", nil //nolint:nilerr // a restart would not help
	case ready:
		return "", errors.New("not ready: the broker is starting")
	default:
		return "alive, and starting", nil
	}
}

func isLocked(dir statedir.Dir) bool {
	f, err := os.Open(dir.Path())
	if err != nil {
		return false
	}
	defer f.Close()                                                                                    //nolint:errcheck // read only
	return errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK) //nolint:gosec // a descriptor fits an int
}

func tryWrite(dir statedir.Dir) error {
	f, err := os.CreateTemp(dir.Path(), ".part-health")
	if err != nil {
		return err
	}
	_, err = f.WriteString("probe")
	return errors.Join(err, f.Close(), os.Remove(f.Name()))
}
