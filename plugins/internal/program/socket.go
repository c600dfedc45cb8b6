package program

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

const (
	dirPattern = "csiward-exec-*"
	// maxDir leaves room for go-plugin's file name in a socket address, which
	// holds 108 bytes on Linux and 104 elsewhere.
	maxDir = 103 - len("/plugin4294967295")
	// childFD is the number that the first of a command's ExtraFiles gets.
	childFD = 3
)

// socketDir is a private folder for a starting program's socket.
type socketDir struct {
	path string
	// forHost and forChild are its names on each side. If path is too long for
	// a socket address, they lead through a descriptor of the folder, which is in open.
	forHost, forChild string
	open              []*os.File
}

// newSocketDir prefers cacheDir, which is writable where the root is not.
func newSocketDir(cacheDir string) (*socketDir, error) {
	var cacheErr error
	if cacheDir != "" {
		cacheErr = checkDir(cacheDir)
	}
	if cacheDir != "" && cacheErr == nil {
		var dir *socketDir
		if dir, cacheErr = socketDirIn(cacheDir); cacheErr == nil {
			removeStaleDirs(cacheDir)
			return dir, nil
		}
	}
	dir, err := socketDirIn(os.TempDir())
	if err != nil {
		return nil, fmt.Errorf("no folder for the program's socket (%w); make `stateDir` or TMPDIR writable", errors.Join(cacheErr, err))
	}
	return dir, nil
}

func socketDirIn(parent string) (*socketDir, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	path, err := os.MkdirTemp(parent, dirPattern)
	if err != nil {
		return nil, err
	}
	if len(path) <= maxDir {
		return &socketDir{path: path, forHost: path, forChild: path}, nil
	}
	open, err := os.Open(path)
	if err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	return &socketDir{path, fdPath(int(open.Fd())), fdPath(childFD), []*os.File{open}}, nil
}

// removeStaleDirs removes the socket folders left by a broker that was killed during a start.
func removeStaleDirs(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		ours, _ := filepath.Match(dirPattern, entry.Name())
		if info, err := entry.Info(); ours && err == nil && time.Since(info.ModTime()) > time.Hour {
			_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (d *socketDir) remove() {
	for _, open := range d.open {
		_ = open.Close()
	}
	_ = os.RemoveAll(d.path) // removeStaleDirs gets another try
}

const dirWait = time.Second

// dirChecks keeps a hung disk to one blocked thread for each directory.
var dirChecks = wait.NewGuard()

// checkDir makes a directory, and fails if its disk does not take that write promptly.
// The disk may have hung since the load, and calls wait for a program's restart.
func checkDir(dir string) error {
	_, err := wait.Guarded(dirChecks, dir, dirWait, func() (none struct{}, _ error) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return none, err
		}
		return none, os.Chtimes(dir, time.Time{}, time.Now())
	})
	if errors.Is(err, wait.ErrNoAnswer) {
		return fmt.Errorf("a write to %s did not finish within %s", dir, dirWait)
	}
	return err
}
