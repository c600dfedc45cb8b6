package instance

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// silentAfter is how long an older instance has to answer a Probe. It leaves
	// time to free the node within 2 seconds of the bypass.
	silentAfter = 1800 * time.Millisecond
	probeEvery  = 200 * time.Millisecond
)

var errSilent = errors.New("the instance answers no Probe")

// SetBypass turns a full bypass on or off. While it is on, capability calls are
// forwarded, and an older instance that answers no Probe holds no volume.
func (s *Set) SetBypass(on bool) {
	s.update(func() { s.bypassed = on })
}

// superseded reports whether a newer instance is connected, so that without the
// broker calls would go there. It needs s.mu.
func (s *Set) superseded(in *instance) bool {
	for _, other := range slices.Backward(s.instances) {
		if other != in && other.listed && other.open > 0 && !other.refusing {
			return true
		}
		if other == in && in.listed {
			break
		}
	}
	return false
}

// probeOlder has each superseded instance probed while a bypass is on, and takes
// calls away from a silent one. It needs s.mu.
func (s *Set) probeOlder() {
	for _, in := range s.instances {
		switch wanted := s.bypassed && !in.gone && s.ctx.Err() == nil && s.superseded(in); {
		case wanted && in.stopProbing == nil:
			var ctx context.Context
			ctx, in.stopProbing = context.WithCancel(s.ctx)
			s.workers.Go(func() { s.keepProbing(ctx, in) })
		case !wanted && in.stopProbing != nil:
			in.endProbing()
		}
		s.cutDiverted(in)
	}
}

func (in *instance) endProbing() {
	if in.stopProbing != nil {
		in.stopProbing()
	}
	in.stopProbing, in.silent = nil, false
}

// keepProbing has one Probe open at a time, so that none pile up in a hung driver.
func (s *Set) keepProbing(ctx context.Context, in *instance) {
	for ctx.Err() == nil {
		answered := make(chan struct{})
		s.workers.Go(func() {
			defer close(answered)
			s.probeUntilAnswered(ctx, in)
		})
		select {
		case <-answered:
		case <-time.After(silentAfter):
			s.setSilent(ctx, in, true)
			<-answered
			s.setSilent(ctx, in, false)
		}
		_ = wait.Sleep(ctx, probeEvery)
	}
}

// probeUntilAnswered takes any answer, an error too, as a sign of life.
func (s *Set) probeUntilAnswered(ctx context.Context, in *instance) {
	for {
		var c *connection
		if !s.await(ctx, time.Time{}, func() bool { c = in.connection; return in.ready() }) {
			return
		}
		if c.ask(ctx, method.Find(policy.Probe)).Delivery == policy.Delivery_ANSWERED || wait.Sleep(ctx, probeEvery) != nil {
			return
		}
	}
}

func (s *Set) setSilent(probing context.Context, in *instance, silent bool) {
	s.update(func() {
		if probing.Err() != nil {
			return
		}
		if in.silent = silent; silent {
			s.log.Warn("bypass is on and an older instance answers no Probe; its volumes go to the newest", "instance", in.id)
		}
	})
}

// cutDiverted needs s.mu.
func (s *Set) cutDiverted(in *instance) {
	if in.silent && s.serving != nil && s.serving != in {
		for cut := range in.diverted {
			(*cut)(errSilent)
		}
	}
}

// untilSilent returns a context that also ends when the instance falls silent.
func (s *Set) untilSilent(ctx context.Context, in *instance) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	s.workers.Go(func() {
		defer cancel()
		s.await(ctx, time.Time{}, func() bool { return in.silent })
	})
	return ctx, cancel
}

// divert returns the context for a call that goes to an older instance, which ends
// with errSilent if that falls silent. Both divert and done need s.mu.
func (s *Set) divert(ctx context.Context, in *instance) (diverted context.Context, done func()) {
	ctx, cut := context.WithCancelCause(ctx)
	if in.diverted == nil {
		in.diverted = map[*context.CancelCauseFunc]struct{}{}
	}
	in.diverted[&cut] = struct{}{}
	s.cutDiverted(in)
	return ctx, func() {
		delete(in.diverted, &cut)
		cut(nil)
	}
}
