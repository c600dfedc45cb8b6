package socket_test

import (
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/csiward/csiward/broker/internal/transport/socket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPath(t *testing.T) string {
	t.Helper()
	t.Parallel()
	dir, err := os.MkdirTemp("", "csi") //nolint:usetesting // t.TempDir can be too long for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "s.sock")
}

func listen(t *testing.T, path string) net.Listener {
	t.Helper()
	l, err := socket.Listen(path, 0o666, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// foreign is another process's socket, which stays behind when it is closed.
func foreign(t *testing.T, path string) (net.Listener, socket.File) {
	t.Helper()
	l, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path + "~"})
	must(t, err)
	l.SetUnlinkOnClose(false)
	t.Cleanup(func() { _ = l.Close() })
	must(t, os.Rename(path+"~", path))
	return l, stat(t, path)
}

func stat(t *testing.T, path string) socket.File {
	t.Helper()
	file, err := socket.Stat(path)
	must(t, err)
	return file
}

// awaitServed waits until a connection to path comes out of l.
func awaitServed(t *testing.T, l net.Listener, path string) {
	t.Helper()
	accepted := make(chan error, 1)
	go func() {
		conn, err := l.Accept()
		if err == nil {
			err = conn.Close()
		}
		accepted <- err
	}()
	for limit := time.Now().Add(time.Minute); time.Now().Before(limit); time.Sleep(5 * time.Millisecond) {
		if conn, err := new(net.Dialer).DialContext(t.Context(), "unix", path); err == nil {
			must(t, errors.Join(<-accepted, conn.Close()))
			return
		}
	}
	t.Fatal("nothing listens")
}

// logLines receives each line of a log.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// awaitClockTick waits until the filesystem gives changes a later time than the birth of file.
func awaitClockTick(t *testing.T, file socket.File) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); time.Now().Before(limit); time.Sleep(time.Millisecond) {
		must(t, os.WriteFile(file.Path+".tick", []byte("x"), 0o600))
		info, err := os.Stat(file.Path + ".tick")
		must(t, err)
		if info.ModTime().UnixNano() > file.Born {
			return
		}
	}
	t.Fatal("the filesystem's clock stands still")
}

func TestListenReplacesAStaleSocketAndUnlinksItsOwn(t *testing.T) {
	path := newPath(t)
	stale, _ := foreign(t, path)
	must(t, stale.Close())
	l := listen(t, path)
	awaitServed(t, l, path)
	if mode := stat(t, path).Mode; mode != 0o666 {
		t.Errorf("mode %v", mode)
	}
	must(t, l.Close())
	_, statErr := os.Stat(path)
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) || !errors.Is(statErr, fs.ErrNotExist) {
		t.Errorf("after Close: %v, %v", err, statErr)
	}
}

func TestListenRefusesAndRemovesNothing(t *testing.T) {
	path := newPath(t)
	_, live := foreign(t, path)
	must(t, os.WriteFile(path+".txt", []byte("data"), 0o600))
	for at, want := range map[string]string{
		path:                            "another process is listening",
		path + ".txt":                   "is not a socket",
		filepath.Dir(path):              "is not a socket",
		path + ".txt/s":                 "cannot make the directory",
		path + strings.Repeat("x", 100): "use a shorter one",
	} {
		if _, err := socket.Listen(at, 0o600, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", at, err, want)
		}
	}
	if data, _ := os.ReadFile(path + ".txt"); string(data) != "data" || stat(t, path) != live {
		t.Error("a file was touched")
	}
}

func TestARemovedSocketIsMadeAgain(t *testing.T) {
	path := newPath(t)
	l := listen(t, path)
	must(t, os.RemoveAll(filepath.Dir(path)))
	awaitServed(t, l, path)
}

func TestAnothersSocketStaysWhileItLives(t *testing.T) {
	path := newPath(t)
	log := make(logLines, 16)
	first, err := socket.Listen(path, 0o666, slog.New(slog.NewTextHandler(log, nil)))
	must(t, err)
	t.Cleanup(func() { _ = first.Close() })
	other, file := foreign(t, path)
	select {
	case line := <-log:
		if !strings.Contains(line, "another process is listening") {
			t.Fatalf("the listener logged %s", line)
		}
	case <-time.After(time.Minute):
		t.Fatal("the listener never noticed the other socket")
	}
	if stat(t, path) != file {
		t.Fatal("a live socket was replaced")
	}
	must(t, other.Close())
	awaitServed(t, first, path)

	_, file = foreign(t, path)
	must(t, first.Close())
	if stat(t, path) != file {
		t.Fatal("Close removed another's socket")
	}
}

func TestIdentityFollowsTheFile(t *testing.T) {
	path := newPath(t)
	l, file := foreign(t, path)
	awaitClockTick(t, file)
	must(t, os.Chmod(path, 0o777))
	must(t, os.Chown(path, os.Getuid(), os.Getgid()))
	conn, err := file.Dial(t.Context())
	must(t, err)
	must(t, errors.Join(conn.Close(), l.Close()))
	if _, err := file.Dial(t.Context()); !errors.Is(err, socket.ErrRefused) {
		t.Errorf("closed: %v", err)
	}
	must(t, os.Remove(path))
	if _, err := file.Dial(t.Context()); !errors.Is(err, socket.ErrRemoved) {
		t.Errorf("removed: %v", err)
	}
	_, next := foreign(t, path)
	file.Inode = next.Inode // as happens by itself on ext4
	if _, err := file.Dial(t.Context()); !errors.Is(err, socket.ErrRemoved) || next.Born <= file.Born {
		t.Errorf("made again: %v; %+v, then %+v", err, file, next)
	}
}
