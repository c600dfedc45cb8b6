//go:build long

package differential

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/driver"
)

// content is in each volume that holds anything before its first pod.
const content = "what the volume holds\n"

// access is how well a pod is served, from worst to best.
type access int

const (
	nothing access = iota
	reads
	writes
)

// container is a running pod's view of its volume. Like a real one it has its own bind
// of what was at the target when it started, and does not follow later changes there.
type container struct {
	fd     int
	block  bool
	writer bool
	// filled volumes are known by their content. The others start empty, and are known by not being on nodeDevice.
	filled     bool
	nodeDevice uint64
}

func (c *container) start(target string) (err error) {
	if c.block {
		// The open file also keeps the loop device from passing to anyone else.
		mode := unix.O_RDONLY
		if c.writer {
			mode = unix.O_RDWR
		}
		c.fd, err = unix.Open(target, mode|unix.O_CLOEXEC, 0)
	} else {
		c.fd, err = unix.OpenTree(unix.AT_FDCWD, target, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	}
	return err
}

func (c *container) stop() { _ = unix.Close(c.fd) } // the descriptor is gone either way

// use reads the volume, and writes to it if the pod is a writer. The error says why it got no further.
func (c *container) use() (access, error) {
	if err := c.read(); err != nil {
		return nothing, fmt.Errorf("the pod started, and cannot read its volume: %w", err)
	}
	if !c.writer {
		return reads, nil
	}
	if err := c.write(); err != nil {
		return reads, fmt.Errorf("the pod started, and cannot write: %w", err)
	}
	return writes, nil
}

func (c *container) read() error {
	if c.block {
		text := make([]byte, len(content))
		_, err := unix.Pread(c.fd, text, 0)
		return isContent(text, err)
	}
	if c.filled {
		file, err := c.open(driver.ContentFile, unix.O_RDONLY)
		if err != nil {
			return err
		}
		defer file.Close()
		return isContent(io.ReadAll(file))
	}
	var root unix.Stat_t
	if err := unix.Fstat(c.fd, &root); err != nil || root.Dev != c.nodeDevice {
		return err
	}
	return errors.New("it is a directory of the node's own disk")
}

func isContent(text []byte, err error) error {
	if err == nil && string(text) != content {
		return fmt.Errorf("it holds %q", text)
	}
	return err
}

func (c *container) write() error {
	if c.block {
		_, err := unix.Pwrite(c.fd, []byte(content), 4096)
		return err
	}
	file, err := c.open("data", unix.O_WRONLY|unix.O_CREAT)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Close())
}

func (c *container) open(name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(c.fd, name, flags|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}
