package instance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/socket"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// refusedPause keeps a call that a connected instance will not take from spinning.
const refusedPause = 20 * time.Millisecond

// hold ties a volume to an instance while it has leases.
type hold struct {
	on     *instance
	leases int
}

// doubt ties a volume to the instance that left a call for it unanswered.
type doubt struct {
	on socket.Identity
	// loss is the value of Set.losses that the call raised it to.
	loss uint64
}

type lease struct {
	set    *Set
	on     *instance
	volume digest
	hold   *hold // nil without a volume, and after Release
}

// Acquire implements wire.Instances.
func (s *Set) Acquire(ctx context.Context, r wire.Route) (wire.Lease, error) {
	l := &lease{set: s}
	if r.Volume != "" {
		l.volume = digestOf(r.Volume)
	}
	var obstacle *instance
	limit := s.waitLimit()
	if ended(ctx) == codes.OK && s.await(ctx, limit, func() bool {
		if l.on, obstacle = s.route(r, l.volume); l.on != nil && r.Volume != "" {
			l.take()
		}
		return l.on != nil
	}) {
		return l, nil
	}
	return nil, s.away(ctx, obstacle).Status.Err()
}

// route returns the instance for a call, or else the one that it must wait for,
// if any in particular. It needs s.mu.
func (s *Set) route(r wire.Route, volume digest) (chosen, obstacle *instance) {
	var doubted []*instance
	for _, id := range r.Doubts {
		if in := s.living(id); in != nil {
			doubted = append(doubted, in)
		}
	}
	if i := slices.IndexFunc(doubted, func(in *instance) bool { return !in.ready() }); i >= 0 {
		return nil, doubted[i]
	}
	holder := s.holder(volume)
	switch {
	case holder != nil && !holder.ready():
		return nil, holder
	case holder != nil && len(doubted) > 0 && !slices.Contains(doubted, holder):
		return nil, doubted[0]
	case holder != nil:
		return holder, nil
	case len(doubted) > 0:
		return doubted[len(doubted)-1], nil
	default:
		return s.preferred(r.Prefer)
	}
}

// holder returns the instance that may be working on the volume, or nil.
func (s *Set) holder(volume digest) *instance {
	if h := s.held[volume]; h != nil && !h.on.gone {
		return h.on
	}
	if d, ok := s.doubts.get(volume); ok {
		return s.alive(d.on)
	}
	return nil
}

// preferred returns the instance if it is ready, and otherwise the newest. It
// waits out a reconnection, which is no reason to move a volume.
func (s *Set) preferred(id wire.InstanceID) (chosen, obstacle *instance) {
	if file, ok := parseID(id); ok {
		switch in := s.alive(file.Identity); {
		case in == nil:
		case in.ready():
			return in, nil
		case in.expected():
			return nil, in
		}
	}
	return s.newest(), nil
}

func (s *Set) waitLimit() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Add(s.config.WaitForDriver)
}

// away is the result of a call that waited for an instance in vain.
func (s *Set) away(ctx context.Context, obstacle *instance) wire.Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	var text string
	switch {
	case s.ctx.Err() != nil:
		text = "the broker is shutting down"
	case obstacle != nil:
		text = "the call must wait for one instance of the driver to answer or be gone; " + obstacle.summary()
	case ended(ctx) != codes.OK:
		text = "the call ended before it could be sent; " + s.whyAway()
	default:
		text = fmt.Sprintf("no instance of the driver was ready within %s; %s", s.config.WaitForDriver, s.whyAway())
	}
	return failure(ctx, policy.Delivery_UNSENT, text)
}

// take holds the volume. It needs s.mu.
func (l *lease) take() {
	l.hold = l.set.held[l.volume]
	if l.hold == nil || l.hold.on != l.on {
		l.hold = &hold{on: l.on}
		l.set.held[l.volume] = l.hold
	}
	l.hold.leases++
}

func (l *lease) Instance() wire.InstanceID { return l.on.id }

func (l *lease) Call(ctx context.Context, m *method.Method, body []byte) wire.Result {
	s := l.set
	s.mu.Lock()
	lossesBefore := s.losses
	s.mu.Unlock()

	result := s.call(ctx, l.on, m, body)

	s.mu.Lock()
	defer s.mu.Unlock()
	if l.hold == nil || !m.Changes() {
		return result // a read neither raises a doubt nor settles one
	}
	if result.Delivery == policy.Delivery_LOST && !l.on.gone {
		s.losses++
		s.doubts.put(l.volume, doubt{on: l.on.file.Identity, loss: s.losses})
	} else if d, ok := s.doubts.get(l.volume); ok && result.OK() && d.loss <= lossesBefore {
		s.doubts.delete(l.volume) // an OK says nothing of a call that was lost beside it
	}
	return result
}

func (l *lease) Release() {
	s := l.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.hold == nil {
		return
	}
	if l.hold.leases--; l.hold.leases == 0 && s.held[l.volume] == l.hold {
		delete(s.held, l.volume)
		s.wake()
	}
	l.hold = nil
}

func (s *Set) call(ctx context.Context, in *instance, m *method.Method, body []byte) wire.Result {
	result := s.send(ctx, in, func(l *link) wire.Result { return l.call(ctx, m, body) })
	if m.Name == policy.NodeGetInfo {
		_ = s.learnNode(in, result) // if this fails it is asked when needed
	}
	return result
}

// send runs one call or stream on the instance's link.
func (s *Set) send(ctx context.Context, in *instance, carry func(*link) wire.Result) wire.Result {
	s.mu.Lock()
	if !in.ready() {
		defer s.mu.Unlock()
		return failure(ctx, policy.Delivery_UNSENT, "the call did not reach the driver: "+in.summary())
	}
	l := in.link
	l.calls.Add(1)
	in.calls++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		in.calls--
		l.calls.Done()
	}()

	result := carry(l)
	if result.Delivery == policy.Delivery_UNSENT && l.usable() {
		sleep(ctx, refusedPause)
	}
	return result
}
