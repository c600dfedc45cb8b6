// Package statedir keeps the broker's files in stateDir. Each is replaced
// atomically, has mode 0600 and carries a format version.
package statedir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/csiward/csiward/broker/internal/config/filewatch"
	"github.com/csiward/csiward/internal/wait"
)

const (
	formatVersion = 1
	partPrefix    = ".part-"
	// answerWithin is how long anything waits for the disk.
	answerWithin = time.Second
)

// Dir is a state directory. It need not exist.
type Dir struct {
	path  string
	reads *wait.Guard
}

// At returns the state directory at path.
func At(path string) Dir { return Dir{path: path, reads: wait.NewGuard()} }

// Path returns the path of a file in d, or with no names that of d itself.
func (d Dir) Path(names ...string) string {
	return filepath.Join(append([]string{d.path}, names...)...)
}

// Create makes the directory if it is missing.
func (d Dir) Create() error { return os.MkdirAll(d.path, 0o700) }

// probe reports why a file cannot be written in d, if it cannot.
func (d Dir) probe() error {
	f, err := os.CreateTemp(d.path, partPrefix)
	if err != nil {
		return err
	}
	removed := os.Remove(f.Name())
	_, err = f.WriteString("probe")
	return cmp.Or(removed, err, f.Sync(), f.Close())
}

// bounded returns what read does, or wait.ErrNoAnswer. While one read is overdue, the others fail at once.
func bounded[T any](d Dir, read func() (T, error)) (T, error) {
	value, err := wait.Guarded(d.reads, d.path, answerWithin, read)
	if errors.Is(err, wait.ErrNoAnswer) {
		err = fmt.Errorf("the disk of %s hangs: %w", d.path, err)
	}
	return value, err
}

func (d Dir) read(names ...string) ([]byte, error) {
	return bounded(d, func() ([]byte, error) { return os.ReadFile(d.Path(names...)) })
}

func (d Dir) has(names ...string) bool {
	_, err := os.Stat(d.Path(names...))
	return err == nil
}

// Stamp identifies the content of the named file, and is the zero one if there is none.
func (d Dir) Stamp(name string) (filewatch.Stamp, error) {
	return bounded(d, func() (filewatch.Stamp, error) { return filewatch.StampOf(d.Path(name)), nil })
}

type envelope[T any] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

// Save replaces the named file with value, unless it holds that already. It can
// hang with the disk, so a broker leaves it to its Keeper.
func Save[T any](d Dir, name string, value T) error {
	data, err := json.MarshalIndent(envelope[T]{formatVersion, value}, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if old, err := os.ReadFile(d.Path(name)); err == nil && bytes.Equal(old, data) {
		return nil
	}
	return d.write(name, data)
}

// Load reads what Save wrote. A missing file is fs.ErrNotExist, and a disk
// that hangs wait.ErrNoAnswer.
func Load[T any](d Dir, name string) (value T, err error) {
	data, err := d.read(name)
	if err != nil {
		return value, err
	}
	var file envelope[json.RawMessage]
	if err = json.Unmarshal(data, &file); err == nil && file.Version != formatVersion {
		return value, fmt.Errorf("%s has format version %d, and this csiward reads version %d", d.Path(name), file.Version, formatVersion)
	}
	if err == nil {
		err = json.Unmarshal(file.Content, &value)
	}
	if err != nil {
		return *new(T), fmt.Errorf("%s is damaged: %w", d.Path(name), err)
	}
	return value, nil
}

// write leaves the old file or the new one, whenever the machine stops.
func (d Dir) write(name string, data []byte) error {
	part, err := os.CreateTemp(d.path, partPrefix)
	if err != nil {
		return err
	}
	d.chownToDirOwner(part)
	_, err = part.Write(data)
	if err = errors.Join(err, part.Sync(), part.Close()); err == nil {
		err = os.Rename(part.Name(), d.Path(name))
	}
	if err != nil {
		_ = os.Remove(part.Name()) // or else removeUnfinished does
		return err
	}
	dir, err := os.Open(filepath.Dir(d.Path(name)))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// chownToDirOwner lets a broker that is not root read what root wrote for it.
func (d Dir) chownToDirOwner(f *os.File) {
	info, err := os.Stat(d.path)
	if err != nil || os.Geteuid() != 0 {
		return
	}
	// A root without capabilities could not reach a file that it gave away, but
	// cannot give one away either.
	if owner, ok := info.Sys().(*syscall.Stat_t); ok && owner.Uid != 0 {
		_ = f.Chown(int(owner.Uid), int(owner.Gid))
	}
}

// removeUnfinished removes the unfinished files of writers that were killed. A young
// one may belong to a bypass command that is running now.
func (d Dir) removeUnfinished() {
	d.sweep("", func(e fs.DirEntry) bool {
		info, err := e.Info()
		return err == nil && strings.HasPrefix(e.Name(), partPrefix) && time.Since(info.ModTime()) > time.Minute
	})
}

// sweep removes entries of a subdirectory. What it misses, the next sweep gets.
func (d Dir) sweep(subdir string, unwanted func(fs.DirEntry) bool) {
	entries, _ := os.ReadDir(d.Path(subdir))
	for _, e := range entries {
		if unwanted(e) {
			_ = os.RemoveAll(d.Path(subdir, e.Name()))
		}
	}
}
