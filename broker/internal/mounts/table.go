// Package mounts reads the mount table and says what is at a path. It never
// mounts or unmounts, and never touches a mounted path in this process.
package mounts

import (
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"
)

const mountInfo = "/proc/self/mountinfo"

// Table is this process's mount table. It is parsed again only after a change.
type Table struct {
	log     *slog.Logger
	lookers chan struct{}
	probes  probes

	mu sync.Mutex
	// watch reports changes through poll(2). It is not an os.File, because the
	// runtime's own poller would consume them.
	watch   int
	current *snapshot
	failing bool
}

// Open starts watching the mount table. Where there is none to read, the Table
// gives no evidence.
func Open(log *slog.Logger) (*Table, error) {
	watch, err := unix.Open(mountInfo, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		log.Warn("cannot watch the mount table", "error", err)
		watch = -1
	}
	return &Table{log: log, watch: watch, lookers: make(chan struct{}, maxLookers), probes: probes{running: map[int]*probe{}}}, nil
}

// Close kills the running probes.
func (t *Table) Close() {
	t.probes.kill("/")
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watch >= 0 {
		_ = unix.Close(t.watch) // read-only
		t.watch = -1
	}
}

// Refresh makes the next look parse the table again. The kernel announces
// mounts and unmounts, but not a superblock that another namespace remounts.
func (t *Table) Refresh() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current = nil
}

func (t *Table) snapshot() (*snapshot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed() || t.current == nil {
		infos, err := mountutils.ParseMountInfo(mountInfo)
		if err != nil && !t.failing {
			t.log.Error("cannot read the mount table; nothing is undone until it can be read")
		}
		if t.failing = err != nil; t.failing {
			t.current = nil
			// The parser's error quotes the line, whose options may hold a password.
			return nil, fmt.Errorf("%s cannot be read or parsed", mountInfo)
		}
		t.current = newSnapshot(infos)
	}
	return t.current, nil
}

func (t *Table) changed() bool {
	if t.watch < 0 {
		return true
	}
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(t.watch), Events: unix.POLLPRI}}, 0) //nolint:gosec // a file descriptor
	return n != 0 || err != nil
}
