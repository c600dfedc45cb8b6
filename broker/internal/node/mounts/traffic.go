package mounts

import (
	"context"
	"io"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/csiward/csiward/internal/wait"
)

const (
	// tick is how often the counters of a slow server are read, and followFor for how long after it was last slow.
	tick, followFor = 500 * time.Millisecond, 30 * time.Second
	// quiet is how long a slow server must have been unused before the watch touches its mount.
	quiet = 8 * time.Second
	// silent is how long data that has moved still excuses a probe that gets no answer. It is less than quiet plus [ProbeLimit].
	silent = 12 * time.Second
)

// traffic follows the kernel's counters for the slow servers of one protocol. On a slow link a probe
// queues behind a writer's data, for minutes, and only they tell such a server from one that is gone.
type traffic struct {
	file  string
	parse func(io.Reader) map[string]counters
	// logins is the file that lists SMB's sessions, each with its shares.
	logins string

	mu      sync.Mutex
	last    map[string]counters
	read    time.Time
	running bool
	// followed is by server, and down, which says since when, by share.
	followed map[string]*followed
	down     map[string]time.Time
}

// followed says when data last moved, and when that or a request was last seen.
type followed struct{ heard, used, until time.Time }

// server is that of one mount. The zero value is a server that the kernel says nothing of.
type server struct {
	traffic     *traffic
	name, share string
}

func (t *Table) serverOf(m *Mount) server {
	switch {
	case m.nfs():
		return server{traffic: &t.nfs, name: nfsServer(m.source)}
	case m.smb():
		name, share := smbShare(m.source)
		return server{&t.smb, name, share}
	}
	return server{}
}

// sample needs the lock. The probes of a round share one reading.
func (tr *traffic) sample() {
	if time.Since(tr.read) < tick/5 {
		return
	}
	var all map[string]counters
	if file, err := os.Open(tr.file); err == nil {
		all = tr.parse(file)
		_ = file.Close() // read-only
	}
	now, down := time.Now(), map[string]time.Time{}
	steady := tr.running && now.Sub(tr.read) < quiet
	for key, c := range all {
		switch old, known := tr.last[key]; {
		case !steady || !known || tr.followed[c.server] == nil:
		case c.busySince(old):
			tr.followed[c.server].heard, tr.followed[c.server].used = now, now
		case c.requests > old.requests:
			tr.followed[c.server].used = now
		}
		if since, was := tr.down[key]; c.disconnected && was && steady {
			down[key] = since
		} else if c.disconnected {
			down[key] = now
		}
	}
	tr.last, tr.down, tr.read = all, down, now
}

// follow has the server's counters read for a while.
func (s server) follow() {
	tr := s.traffic
	if tr == nil {
		return
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if !tr.running {
		tr.sample()
		tr.running, tr.followed = true, map[string]*followed{}
		go tr.run()
	}
	if tr.followed[s.name] == nil {
		tr.followed[s.name] = &followed{}
	}
	tr.followed[s.name].until = time.Now().Add(followFor)
}

func (tr *traffic) run() {
	for running := true; running; {
		time.Sleep(tick)
		tr.mu.Lock()
		tr.sample()
		maps.DeleteFunc(tr.followed, func(_ string, f *followed) bool { return time.Now().After(f.until) })
		running = len(tr.followed) > 0
		tr.running = running
		tr.mu.Unlock()
	}
}

// seen is the zero value if the server is not followed.
func (s server) seen() followed {
	if tr := s.traffic; tr != nil {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		if f := tr.followed[s.name]; f != nil {
			return *f
		}
	}
	return followed{}
}

// silence returns how long ago data was last seen to move.
func (s server) silence() time.Duration { return time.Since(s.seen().heard) }

// disuse returns how long ago the server was last seen in use.
func (s server) disuse() time.Duration { return time.Since(s.seen().used) }

// recurs reports whether something is seen again before its age has reached [quiet].
func recurs(ctx context.Context, age func() time.Duration) bool {
	for age() > tick {
		if age() > quiet || wait.Sleep(ctx, tick/5) != nil {
			return false
		}
	}
	return true
}

// disconnected reports whether the kernel has no connection to an SMB share, and since when.
func (s server) disconnected() (since time.Time, down bool) {
	if s.share == "" {
		return since, false
	}
	s.traffic.mu.Lock()
	defer s.traffic.mu.Unlock()
	s.traffic.sample()
	since, down = s.traffic.down[s.share]
	return since, down
}

// awaitSession reports whether an SMB share has a session, or has one again within the limit. The kernel tries that
// by itself. A touch would add a login, which may help to lock the account, and could not be killed meanwhile.
// But a share that the server has closed within a session stays disconnected until it is touched.
func (s server) awaitSession(ctx context.Context, limit time.Duration) bool {
	for {
		since, down := s.disconnected()
		if !down {
			return true
		}
		if text, err := os.ReadFile(s.traffic.logins); err == nil && smbLoggedIn(string(text), s.share) {
			return true
		}
		if s.follow(); time.Since(since) >= limit || wait.Sleep(ctx, tick/2) != nil {
			return false
		}
	}
}
