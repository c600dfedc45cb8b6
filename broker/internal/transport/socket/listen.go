package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

const (
	checkEvery  = 200 * time.Millisecond
	unlinkLimit = time.Second
	// A socket also refuses between its owner's bind and listen.
	secondLookAfter = 20 * time.Millisecond
)

// ErrInUse is the error of Listen for a path that has a live socket.
var ErrInUse = errors.New("another process is listening")

// Listen makes a socket at path, and its directory if need be. It replaces a
// socket that refuses connections, and fails on a live one or any other file.
// If the file is later removed it is made again, and open connections stay.
// Close unlinks the file only if it is still this listener's.
func Listen(path string, mode fs.FileMode, log *slog.Logger) (net.Listener, error) {
	first, err := bind(path, mode)
	if err != nil {
		return nil, err
	}
	l := &listener{path: path, mode: mode, log: log, closing: make(chan struct{})}
	l.current.Store(first)
	l.keeper.Go(l.keep)
	return l, nil
}

type listener struct {
	path    string
	mode    fs.FileMode
	log     *slog.Logger
	current atomic.Pointer[binding]
	closing chan struct{}
	once    sync.Once
	keeper  sync.WaitGroup
}

// binding is a listening socket and the file that was made for it.
type binding struct {
	net.Listener
	file File
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: l.path} }

func (l *listener) Accept() (net.Conn, error) {
	for {
		b := l.current.Load()
		if conn, err := b.Accept(); err == nil || l.current.Load() == b {
			return conn, err
		}
	}
}

func (l *listener) Close() (err error) {
	l.once.Do(func() {
		close(l.closing)
		// Unlink first: while the socket is open, its inode cannot be reused. But if its
		// disk hangs the socket must close all the same, or it would take calls and answer none.
		err = wait.Within(unlinkLimit, func() error {
			l.keeper.Wait()
			return l.current.Load().file.remove()
		})
		err = errors.Join(err, l.current.Load().Close())
	})
	return err
}

// keep makes the socket again whenever its file has gone.
func (l *listener) keep() {
	for reported := ""; !wait.ClosesWithin(l.closing, checkEvery); {
		if !errors.Is(l.current.Load().file.check(), ErrRemoved) {
			continue
		}
		next, err := bind(l.path, l.mode)
		if err == nil {
			_ = l.current.Swap(next).Close()
			reported = ""
			l.log.Warn("socket was removed; made it again", "socket", l.path)
		} else if err.Error() != reported {
			reported = err.Error()
			l.log.Error("socket was removed and cannot be made again yet", "socket", l.path, "error", err)
		}
	}
}

func bind(path string, mode fs.FileMode) (*binding, error) {
	if err := checkLength(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, fmt.Errorf("cannot make the directory of socket %s: %w", path, err)
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	// Linux gives the file the descriptor's mode, so it is never more open than asked.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), uint32(mode.Perm())) })
	}}
	l, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if unix, ok := l.(*net.UnixListener); ok {
		unix.SetUnlinkOnClose(false)
	}
	file, err := Stat(path)
	if err == nil {
		err = os.Chmod(path, mode) // gives back what the umask took
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return &binding{Listener: l, file: file}, nil
}

// removeStale frees path if it holds a socket that nothing listens on.
func removeStale(path string) error {
	file, err := Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, errNotSocket):
		return fmt.Errorf("%s exists and is not a socket; move it away or listen on another path", path)
	case err != nil:
		return err
	}
	if err := file.checkUnused(); err != nil {
		return err
	}
	time.Sleep(secondLookAfter)
	if err := file.checkUnused(); err != nil {
		return err
	}
	return file.remove()
}

func (f File) checkUnused() error {
	conn, err := f.Dial(context.Background())
	switch {
	case err == nil:
		_ = conn.Close()
		return fmt.Errorf("%w on %s; stop it or listen on another path", ErrInUse, f.Path)
	case errors.Is(err, ErrRefused), errors.Is(err, ErrRemoved):
		return nil
	default:
		return fmt.Errorf("cannot tell whether %s is in use, so it stays: %w", f.Path, err)
	}
}

// remove unlinks the file, unless another has taken its place.
func (f File) remove() error {
	err := f.check()
	if err == nil {
		err = os.Remove(f.Path)
	}
	if errors.Is(err, ErrRemoved) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
