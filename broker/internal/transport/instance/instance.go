package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/transport/socket"
	"github.com/csiward/csiward/internal/wait"
)

const (
	firstPause   = 2 * time.Millisecond
	longestPause = 500 * time.Millisecond
	// expectFor is how long others wait for an instance that is connecting.
	expectFor = 2 * time.Second
)

// instance is one socket file. Set.mu guards all but id.
type instance struct {
	id   wire.InstanceID
	file socket.File
	// listed is set while an address names it. Otherwise it gets no new work.
	listed bool
	// displaced is set for an adopted instance once another socket is at its path.
	displaced bool

	// connection takes its calls. It is nil until the instance is admitted on it.
	connection *connection
	// open counts connections, draining ones too.
	open, calls   int
	expectedUntil time.Time
	// admitted stays set once it has passed the checks.
	admitted, refused bool
	version           string
	node              *nodeInfo

	// refusing is set while its socket refuses connections or is removed. The grace
	// period starts at graceStart, when its last connection had closed too.
	refusing   bool
	graceStart time.Time
	gone       bool

	unanswered unanswered
	// stopProbing is set while it is probed under a bypass, and passedOver while it answers no Probe then.
	stopProbing context.CancelFunc
	passedOver  bool

	state, reason string
	since         time.Time
}

const idSuffix = "@%d.%d.%d"

func idOf(f socket.File) wire.InstanceID {
	return wire.InstanceID(f.Path + fmt.Sprintf(idSuffix, f.Device, f.Inode, f.Born))
}

func parseID(id wire.InstanceID) (socket.File, bool) {
	at := strings.LastIndexByte(string(id), '@')
	if at < 0 {
		return socket.File{}, false
	}
	f := socket.File{Path: string(id[:at])}
	_, err := fmt.Sscanf(string(id[at:]), idSuffix, &f.Device, &f.Inode, &f.Born)
	return f, err == nil
}

func (in *instance) ready() bool { return in.connection != nil && in.connection.usable() }

// keepsNoVolume reports whether its volumes' calls go to the newest instance, whatever it may still be doing.
// A displaced one with no connection left is gone once its grace is over, and only then can its leftovers be undone.
func (in *instance) keepsNoVolume() bool { return in.passedOver || in.displaced && in.open > 0 }

// expected reports whether it has only just begun to connect, or is about to.
func (in *instance) expected() bool {
	return !in.ready() && (in.connection != nil || time.Now().Before(in.expectedUntil))
}

// add starts to follow a socket file. It needs s.mu.
func (s *Set) add(file socket.File) *instance {
	in := &instance{id: idOf(file), file: file, state: Connecting, since: time.Now()}
	at := slices.IndexFunc(s.instances, func(other *instance) bool { return other.file.Born > file.Born })
	if at < 0 {
		at = len(s.instances)
	}
	s.instances = slices.Insert(s.instances, at, in)
	s.forgotten.Delete(file.Identity)
	if s.ctx.Err() == nil {
		s.expect(in)
		s.workers.Go(func() { s.follow(in) })
	}
	return in
}

func (s *Set) expect(in *instance) {
	in.expectedUntil = time.Now().Add(expectFor)
	time.AfterFunc(expectFor, func() { s.update(func() {}) })
}

// follow keeps a connection to the instance until it can be forgotten.
func (s *Set) follow(in *instance) {
	for backoff := wait.Backoff(0); s.ctx.Err() == nil; {
		began, pause := time.Now(), backoff.Next(firstPause, longestPause)
		if first, err := s.dial(in); err == nil {
			s.use(in, &connection{channel: first, dial: func() (*channel, error) { return s.dial(in) }})
		} else {
			graceLeft, forgotten := s.unreachable(in, err)
			if forgotten {
				return
			}
			if graceLeft > 0 {
				pause = min(pause, graceLeft)
			}
		}
		if time.Since(began) > longestPause {
			backoff, pause = wait.Backoff(firstPause), 0
		}
		_ = wait.Sleep(s.ctx, pause)
	}
}

func (s *Set) dial(in *instance) (*channel, error) {
	s.mu.Lock()
	file := in.file
	s.mu.Unlock()
	conn, err := file.Dial(s.ctx)
	if err != nil {
		return nil, err
	}
	s.update(func() {
		in.open++
		in.refusing, in.graceStart, in.gone = false, time.Time{}, false
	})
	return newChannel(s.ctx, conn, func() {
		s.update(func() {
			in.open--
			in.startGrace()
		})
	})
}

// use serves on the connection until it takes no more calls, and leaves it to drain.
func (s *Set) use(in *instance, c *connection) {
	s.workers.Go(func() { s.watchAnswers(in, c) })
	if s.admitWithRetry(in, c) {
		s.update(func() { s.heard(in) })
		c.awaitUnusable()
		s.update(func() {
			in.connection, in.reason = nil, "its connection is closing"
			s.noteReplacement(in)
			s.expect(in)
			if s.config.OnDisconnect != nil {
				s.config.OnDisconnect()
			}
		})
	}
	s.workers.Go(func() { c.closeWhenIdle(s.ctx) })
}

func (in *instance) startGrace() {
	if in.refusing && in.open == 0 && in.graceStart.IsZero() {
		in.graceStart = time.Now()
	}
}

// unreachable records a failed dial. A gone instance is forgotten only if its file
// is removed or no address names it: a socket that refuses may yet begin to listen.
func (s *Set) unreachable(in *instance, err error) (graceLeft time.Duration, forgotten bool) {
	removed := errors.Is(err, socket.ErrRemoved)
	s.update(func() {
		in.expectedUntil, in.reason, in.refused = time.Time{}, err.Error(), false
		in.refusing = removed || errors.Is(err, socket.ErrRefused)
		if in.refusing {
			in.unanswered = unanswered{}
		} else {
			in.graceStart = time.Time{}
		}
		if in.startGrace(); in.graceStart.IsZero() {
			return
		}
		graceLeft = s.config.Grace - time.Since(in.graceStart)
		in.gone = in.gone || graceLeft <= 0
		if forgotten = in.gone && (removed || !in.listed); forgotten {
			s.forget(in)
		}
	})
	return graceLeft, forgotten
}

func (s *Set) forget(in *instance) {
	s.instances = slices.DeleteFunc(s.instances, func(other *instance) bool { return other == in })
	s.forgotten.Put(in.file.Identity, struct{}{}, 0)
	in.endProbing()
	s.updateState(in)
	s.lastGone = append(s.lastGone[max(0, len(s.lastGone)+1-shownGone):], in.status())
}
