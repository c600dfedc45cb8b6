package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/transport/socket"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// refusedPause is the wait after a connected instance refuses a call, so that retries do not spin.
const refusedPause = 20 * time.Millisecond

// hold ties a volume to an instance while it has reservations.
type hold struct {
	on           *instance
	reservations int
}

// lostCall ties a volume to the instance that left a call for it unanswered.
type lostCall struct {
	on socket.Identity
	// loss numbers the lost call: it is Set.losses just after it.
	loss uint64
}

type reservation struct {
	set    *Set
	on     *instance
	volume digest
	undo   bool
	hold   *hold // nil without a volume, and after Release
}

// Acquire implements wire.Instances.
func (s *Set) Acquire(ctx context.Context, r wire.Route) (wire.Reservation, error) {
	l := &reservation{set: s, undo: r.Undo}
	if r.Volume != "" {
		l.volume = digestOf(r.Volume)
	}
	var waitFor *instance
	limit := s.waitLimit()
	if ended(ctx) == codes.OK && s.await(ctx, limit, func() bool {
		if l.on, waitFor = s.route(r, l.volume); l.on != nil && r.Volume != "" {
			l.take()
		}
		return l.on != nil
	}) {
		return l, nil
	}
	return nil, s.unavailable(ctx, waitFor).Status.Err()
}

// route returns the instance for a call, or else the one that it must wait for,
// if any in particular. It needs s.mu.
func (s *Set) route(r wire.Route, volume digest) (chosen, waitFor *instance) {
	holds := func(in *instance) bool { return in != nil && (!in.silent || r.Undo) }
	var doubted []*instance
	for _, id := range r.Doubts {
		if in := s.findOrFollow(id); holds(in) {
			doubted = append(doubted, in)
		}
	}
	if i := slices.IndexFunc(doubted, func(in *instance) bool { return !in.ready() }); i >= 0 {
		return nil, doubted[i]
	}
	holder := s.holder(volume)
	if !holds(holder) {
		holder = nil
	}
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
	if d, ok := s.lostCalls.get(volume); ok {
		return s.alive(d.on)
	}
	return nil
}

// preferred returns the instance if it is ready, and otherwise the newest. It
// waits out a reconnection, which is no reason to move a volume.
func (s *Set) preferred(id wire.InstanceID) (chosen, waitFor *instance) {
	if file, ok := parseID(id); ok {
		switch in := s.alive(file.Identity); {
		case in == nil || in.silent:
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

// unavailable is the error for a call that waited for an instance and got none.
func (s *Set) unavailable(ctx context.Context, waitFor *instance) wire.Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	var text string
	switch {
	case s.ctx.Err() != nil:
		text = "the broker is shutting down"
	case waitFor != nil:
		text = "the call must wait for one instance of the driver to answer or be gone; " + waitFor.summary()
	case ended(ctx) != codes.OK:
		text = "the call ended before it could be sent; " + s.whyUnavailable()
	default:
		text = fmt.Sprintf("no instance of the driver was ready within %s; %s", s.config.WaitForDriver, s.whyUnavailable())
	}
	return failure(ctx, policy.Delivery_UNSENT, text)
}

// take holds the volume. It needs s.mu.
func (l *reservation) take() {
	l.hold = l.set.held[l.volume]
	if l.hold == nil || l.hold.on != l.on {
		l.hold = &hold{on: l.on}
		l.set.held[l.volume] = l.hold
	}
	l.hold.reservations++
}

func (l *reservation) Instance() wire.InstanceID { return l.on.id }

func (l *reservation) Call(ctx context.Context, m *method.Method, body []byte) wire.Result {
	s := l.set
	s.mu.Lock()
	lossesBefore := s.losses
	s.mu.Unlock()

	result := s.call(ctx, l.on, !l.undo, m, body)

	s.mu.Lock()
	defer s.mu.Unlock()
	if l.hold == nil || !m.Changes() {
		return result // a read changes nothing, so it does not matter if it is lost
	}
	if result.Delivery == policy.Delivery_LOST && !l.on.gone {
		s.losses++
		s.lostCalls.put(l.volume, lostCall{on: l.on.file.Identity, loss: s.losses})
	} else if d, ok := s.lostCalls.get(l.volume); ok && result.OK() && d.loss <= lossesBefore {
		s.lostCalls.delete(l.volume) // only if this call began after the loss
	}
	return result
}

func (l *reservation) Release() {
	s := l.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.hold == nil {
		return
	}
	if l.hold.reservations--; l.hold.reservations == 0 && s.held[l.volume] == l.hold {
		delete(s.held, l.volume)
		s.wake()
	}
	l.hold = nil
}

func (s *Set) call(ctx context.Context, in *instance, mayLeave bool, m *method.Method, body []byte) wire.Result {
	result := s.send(ctx, in, mayLeave, func(ctx context.Context, c *connection) wire.Result { return c.call(ctx, m, body) })
	if m.Name == policy.NodeGetInfo {
		_ = s.learnNode(in, result) // if this fails it is asked when needed
	}
	return result
}

// send runs one call or stream on the instance's connection. With mayLeave, a call
// to an older instance ends if that falls silent under a bypass.
func (s *Set) send(ctx context.Context, in *instance, mayLeave bool, carry func(context.Context, *connection) wire.Result) wire.Result {
	s.mu.Lock()
	if !in.ready() {
		defer s.mu.Unlock()
		return failure(ctx, policy.Delivery_UNSENT, "the call did not reach the driver: "+in.summary())
	}
	c, sent, done := in.connection, ctx, func() {}
	if mayLeave && s.superseded(in) {
		sent, done = s.divert(ctx, in)
	}
	c.calls.Add(1)
	in.calls++
	in.silence.owed = true
	s.mu.Unlock()
	var result wire.Result
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if in.calls--; result.Delivery == policy.Delivery_ANSWERED {
			s.heard(in)
		}
		c.calls.Done()
		done()
	}()

	result = carry(sent, c)
	if result.Delivery != policy.Delivery_ANSWERED && errors.Is(context.Cause(sent), errSilent) {
		result = failure(ctx, result.Delivery, "bypass is on, and the call left an older instance of the driver that answers no Probe")
		result.Left = true
	}
	if result.Delivery == policy.Delivery_UNSENT && c.usable() {
		_ = wait.Sleep(ctx, refusedPause)
	}
	return result
}
