package mounts

import (
	"context"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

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
	// Watch is set if no call waits for the answer. A slow share then rests only while its server is in use,
	// and the probe may first wait to see that.
	Watch bool
}

// Answer is what a probe found. The zero value is NOT_PROBED.
type Answer struct {
	Health policy.Health
	// Errno is the mount's error, if any. A healthy mount can give one, such as EACCES.
	Errno syscall.Errno
	// Failing is set with an error that is worth a report, but no ground to keep a pod off the mount.
	Failing bool
	prober.Found
}

// Dead reports whether the mount has lost its daemon or its server's file for
// good. One that hangs, or gives EIO, may still hold data that is not yet written.
func (a Answer) Dead() bool {
	return !a.Failing && (a.Errno == unix.ENOTCONN || a.Errno == unix.ESTALE)
}

// OwnOnly reports whether the answer says nothing of the filesystem's other mounts.
// A folder that was made anew on the server is stale only in the mounts from before.
func (a Answer) OwnOnly() bool { return a.Errno == unix.ESTALE }

// Probe asks the mount at the path whether it still answers. It is HUNG once it
// has not answered for the limit, counted from when it was touched, so that a busy
// machine is not taken for a hung mount. Probes of one [Filesystem] that overlap
// share one touch, and one that rests gives its last answer. A share whose server is busy
// with data is slow, and not hung. The answer is NOT_PROBED if ctx ends, if the mount has gone, or if [Table.StopProbes] ends the probe.
func (t *Table) Probe(ctx context.Context, p PathState, ask Ask) Answer {
	if p.Top == nil || ask.Limit <= 0 || ctx.Err() != nil {
		return Answer{}
	}
	if ask.Again && p.Top.InMemory() {
		return Answer{Health: policy.Health_HEALTHY}
	}
	about, server := topic{p.Top.Filesystem(), ask.Kind}, t.serverOf(p.Top)
	if !server.awaitSession(ctx, ask.Limit) {
		if ctx.Err() != nil {
			return Answer{}
		}
		return Answer{Health: policy.Health_HUNG, Errno: unix.EHOSTDOWN}
	}
	if last, resting := t.rested(ctx, p.Top, about, ask); resting {
		return last
	}
	if p.Top.FUSE() && ask.Stage != "" {
		if stage := t.Look(ask.Stage); stage.Top != nil && stage.Top.Filesystem() == about.filesystem {
			p = stage
		}
	}
	for ctx.Err() == nil {
		if answer, again := t.touch(ctx, p.Top, about, ask.Limit); !again {
			return answer
		}
	}
	return Answer{}
}

// rested returns the last answer of a filesystem that is to be left alone. A touch of a share can
// hold up only those who use its server, and when they get nothing done, that may be a failure.
func (t *Table) rested(ctx context.Context, m *Mount, about topic, ask Ask) (_ Answer, resting bool) {
	if !ask.Watch || !m.share() {
		return t.probes.rests.last(about, ask, time.Now())
	}
	server := t.serverOf(m)
	age := server.silence
	if last, resting := t.probes.rests.last(about, ask, time.Now()); resting && last.Health == policy.Health_HEALTHY {
		// The SMB client sends no small request while another is on its way, so each touch would cost an application a round trip.
		age = server.disuse
	}
	busy := recurs(ctx, age)
	last, resting := t.probes.rests.last(about, ask, time.Now()) // the wait may have outlasted the rest
	if !resting || last.Health == policy.Health_HUNG {
		return last, resting
	}
	if busy {
		server.follow()
	}
	return last, busy
}

// touch asks once, or says to ask again.
func (t *Table) touch(ctx context.Context, m *Mount, about topic, limit time.Duration) (answer Answer, again bool) {
	q, server := t.probes.join(ctx, m, about), t.serverOf(m)
	if q == nil {
		return Answer{}, false
	}
	defer t.probes.leave(q)
	defer time.AfterFunc(tick, server.follow).Stop()
	answer, again = q.await(ctx, m, limit)
	hung := answer.Health == policy.Health_HUNG
	switch {
	case answer.Errno != 0 && t.hasGone(q.mount, answer.Errno):
		return Answer{}, q.mount.Point != m.Point
	case hung && answer.Errno == 0 && about.kind == prober.Stat && server.silence() < silent:
		answer.Health = policy.Health_HEALTHY
		t.probes.rests.answered(about, answer, limit, true, time.Now())
	case hung && !m.Local():
		t.probes.rests.hung(about, q.since, limit, time.Now())
	case prober.Denied(answer.Errno):
		if _, down := server.disconnected(); down { // the whole share is denied, to every user of the mount
			answer = Answer{Health: policy.Health_HUNG, Errno: answer.Errno}
		}
	}
	return answer, again
}

// hasGone reports whether an error came from the path, or from a later mount there. A prober cannot tell.
func (t *Table) hasGone(m *Mount, errno syscall.Errno) bool {
	if now := t.Look(m.Point); now.Evidence {
		return now.Top == nil || now.Top.ID != m.ID
	}
	return errno == unix.ENOENT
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
