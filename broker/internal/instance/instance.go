package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/socket"
	"github.com/csiward/csiward/broker/internal/wire"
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

	// link takes its calls. It is nil until the instance is admitted on it.
	link *link
	// open counts connections, draining ones too.
	open, calls   int
	expectedUntil time.Time
	// admitted stays set once it has passed the checks.
	admitted, refused bool
	version           string
	node              *nodeInfo

	// deaf is set while its socket refuses or is removed. The grace runs from
	// quietSince: when it was first deaf with no connection open.
	deaf       bool
	quietSince time.Time
	gone       bool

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

func (in *instance) ready() bool { return in.link != nil && in.link.usable() }

// expected reports whether it has only just begun to connect, or is about to.
func (in *instance) expected() bool {
	return !in.ready() && (in.link != nil || time.Now().Before(in.expectedUntil))
}

// add starts to follow a socket file. It needs s.mu.
func (s *Set) add(file socket.File) *instance {
	in := &instance{id: idOf(file), file: file, state: Connecting, since: time.Now()}
	at := slices.IndexFunc(s.instances, func(other *instance) bool { return other.file.Born > file.Born })
	if at < 0 {
		at = len(s.instances)
	}
	s.instances = slices.Insert(s.instances, at, in)
	s.forgotten.delete(file.Identity)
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
	for pause := firstPause; s.ctx.Err() == nil; pause = min(2*pause, longestPause) {
		began, wait := time.Now(), pause
		if l, err := s.dial(in); err == nil {
			s.use(in, l)
		} else {
			graceLeft, forgotten := s.unreachable(in, err)
			if forgotten {
				return
			}
			if graceLeft > 0 {
				wait = min(wait, graceLeft)
			}
		}
		if time.Since(began) > longestPause {
			pause, wait = firstPause, 0
		}
		sleep(s.ctx, wait)
	}
}

func (s *Set) dial(in *instance) (*link, error) {
	s.mu.Lock()
	file := in.file
	s.mu.Unlock()
	conn, err := file.Dial(s.ctx)
	if err != nil {
		return nil, err
	}
	s.update(func() {
		in.open++
		in.deaf, in.quietSince, in.gone = false, time.Time{}, false
	})
	return newLink(s.ctx, conn, func() {
		s.update(func() {
			in.open--
			in.startGrace()
		})
	})
}

// use serves on the link until it takes no more calls, and leaves it to drain.
func (s *Set) use(in *instance, l *link) {
	if s.join(in, l) {
		l.awaitSpent()
		s.update(func() {
			in.link, in.reason = nil, "its connection is closing"
			s.expect(in)
		})
	}
	s.workers.Go(func() { l.closeWhenIdle(s.ctx) })
}

func (in *instance) startGrace() {
	if in.deaf && in.open == 0 && in.quietSince.IsZero() {
		in.quietSince = time.Now()
	}
}

// unreachable records a failed dial. A gone instance is forgotten once its file
// is of no more interest: one that only refuses may not have begun to listen.
func (s *Set) unreachable(in *instance, err error) (graceLeft time.Duration, forgotten bool) {
	removed := errors.Is(err, socket.ErrRemoved)
	s.update(func() {
		in.expectedUntil, in.reason, in.refused = time.Time{}, err.Error(), false
		in.deaf = removed || errors.Is(err, socket.ErrRefused)
		if !in.deaf {
			in.quietSince = time.Time{}
		}
		if in.startGrace(); in.quietSince.IsZero() {
			return
		}
		graceLeft = s.config.Grace - time.Since(in.quietSince)
		in.gone = in.gone || graceLeft <= 0
		if forgotten = in.gone && (removed || !in.listed); forgotten {
			s.forget(in)
		}
	})
	return graceLeft, forgotten
}

func (s *Set) forget(in *instance) {
	s.instances = slices.DeleteFunc(s.instances, func(other *instance) bool { return other == in })
	s.forgotten.put(in.file.Identity, struct{}{})
	s.restate(in)
	s.lastGone = append(s.lastGone[max(0, len(s.lastGone)+1-shownGone):], in.status())
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
