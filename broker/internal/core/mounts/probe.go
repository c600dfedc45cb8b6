package mounts

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/csiward/csiward/plugins/policy"
)

// ProbeLimit is how long a mount has to answer where no policy says otherwise.
const ProbeLimit = 5 * time.Second

// Answer is what a probe found. The zero value is NOT_PROBED.
type Answer struct {
	Health policy.Health
	// Errno is the mount's error, if any. A healthy mount can give one, such as EACCES.
	Errno syscall.Errno
	// Usage is set if statfs succeeded.
	Usage Usage
}

// Usage is what statfs says of a filesystem.
type Usage struct {
	Bytes, FreeBytes, AvailableBytes uint64
	Inodes, FreeInodes               uint64
}

// Dead reports whether the mount has lost its daemon or its server's file for
// good. One that hangs, or gives EIO, may still hold data that is not yet written.
func (a Answer) Dead() bool { return a.Errno == unix.ENOTCONN || a.Errno == unix.ESTALE }

// OwnOnly reports whether the answer says nothing of the filesystem's other mounts.
// A folder that was made anew on the server is stale only in the mounts from before.
func (a Answer) OwnOnly() bool { return a.Errno == unix.ESTALE }

// stale excepts EACCES, which a healthy mount gives to a user that it squashes.
func stale(err error) bool {
	return mountutils.IsCorruptedMnt(err) && !errors.Is(err, unix.EACCES) || errors.Is(err, unix.ECONNABORTED)
}

// Probe asks the mount at the path whether it still answers. It is HUNG once it
// has been silent for limit, counted from when it was touched, so that a busy
// machine is not taken for a hung mount. Probes of one [Filesystem] that overlap
// share one touch. The answer is NOT_PROBED if ctx ends, if the mount has gone,
// or if [Table.StopProbes] ends the probe.
func (t *Table) Probe(ctx context.Context, p PathState, limit time.Duration) Answer {
	if p.Top == nil || limit <= 0 {
		return Answer{}
	}
	for ctx.Err() == nil {
		q := t.probes.join(ctx, p.Top)
		if q == nil {
			break
		}
		answer, again := q.await(ctx, p.Top, limit)
		t.probes.leave(q)
		if !again {
			return answer
		}
	}
	return Answer{}
}

// StopProbes ends the probes at and below path, which would make an unmount fail.
func (t *Table) StopProbes(path string) {
	if t.probes.idle() {
		return
	}
	resolved, err := t.resolve(path, time.Now().Add(killTimeout))
	if err != nil {
		resolved = filepath.Clean(path)
	}
	t.probes.stop(resolved)
}
