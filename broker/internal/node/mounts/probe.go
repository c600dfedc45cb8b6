package mounts

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// ProbeLimit is how long a mount has to answer where no policy says otherwise.
	ProbeLimit = 5 * time.Second
	// slowestAnswer is how long a touch that cannot be killed may still get its answer. After that it counts as hung for good.
	slowestAnswer = 15 * time.Second
)

// Ask is what a probe wants to know. The zero Kind is a stat.
type Ask struct {
	Kind prober.Kind
	// Limit is how long the mount has to answer.
	Limit time.Duration
	// Since, if set, has even a filesystem that rests asked, unless it was since then.
	Since time.Time
	// Stage is the path of a stage that the mount may be a bind of. A FUSE daemon is asked there, where it gives
	// the same answer: a request that it never answers keeps the mount busy, and the pod could then not end.
	Stage string
	// Again is set if the mount has served before. One in memory has no server or disk to lose since, and is not asked.
	Again bool
}

// Answer is what a probe found. The zero value is NOT_PROBED.
type Answer struct {
	Health policy.Health
	// Errno is the mount's error, if any. A healthy mount can give one, such as EACCES.
	Errno syscall.Errno
	prober.Found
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
// has not answered for the limit, counted from when it was touched, so that a busy
// machine is not taken for a hung mount. Probes of one [Filesystem] that overlap
// share one touch, and one that rests gives its last answer. The answer is NOT_PROBED
// if ctx ends, if the mount has gone, or if [Table.StopProbes] ends the probe.
func (t *Table) Probe(ctx context.Context, p PathState, ask Ask) Answer {
	if p.Top == nil || ask.Limit <= 0 || ctx.Err() != nil {
		return Answer{}
	}
	if ask.Again && p.Top.InMemory() {
		return Answer{Health: policy.Health_HEALTHY}
	}
	about := topic{p.Top.Filesystem(), ask.Kind}
	if last, resting := t.probes.rests.last(about, ask, time.Now()); resting {
		return last
	}
	if p.Top.FUSE() && ask.Stage != "" {
		if stage := t.Look(ask.Stage); stage.Top != nil && stage.Top.Filesystem() == about.filesystem {
			p = stage
		}
	}
	for ctx.Err() == nil {
		q := t.probes.join(ctx, p.Top, about)
		if q == nil {
			break
		}
		answer, again := q.await(ctx, p.Top, ask.Limit)
		if answer.Health == policy.Health_HUNG && !p.Top.Local() {
			t.probes.rests.hung(about, q.since, ask.Limit, time.Now())
		}
		t.probes.leave(q)
		if !again {
			return answer
		}
	}
	return Answer{}
}

// StopProbes ends the probes at and below path, which would make an unmount fail. It reports whether
// one that the kernel will not let die may yet get its answer, so that it is worth calling again.
func (t *Table) StopProbes(path string) (again bool) {
	if t.probes.idle() {
		return false
	}
	resolved, err := t.resolve(path, time.Now().Add(killTimeout))
	if err != nil {
		resolved = filepath.Clean(path)
	}
	return t.probes.stop(resolved)
}

// EndRests has every filesystem asked again. It is for when their daemons may have died, or a person wants to know.
func (t *Table) EndRests() { t.probes.rests.end() }
