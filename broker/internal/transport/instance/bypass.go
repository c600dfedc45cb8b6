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
	// passOverAfter is how long an older instance has to answer a Probe. It leaves
	// time to free the node within 2 seconds of the bypass.
	passOverAfter = 1800 * time.Millisecond
	probeEvery    = 200 * time.Millisecond
)

var errPassedOver = errors.New("the instance answers no Probe")

// SetBypass turns a full bypass on or off. While it is on, capability calls are
// forwarded, and an older instance that answers no Probe is passed over: it keeps no volume.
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

// probeOlder has each superseded instance probed while a bypass is on. It needs s.mu.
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
	}
}

func (in *instance) endProbing() {
	if in.stopProbing != nil {
		in.stopProbing()
	}
	in.stopProbing, in.passedOver = nil, false
}

// keepProbing has one Probe open at a time, so that none pile up in a hung driver.
func (s *Set) keepProbing(ctx context.Context, in *instance) {
	for ctx.Err() == nil {
		answered := make(chan struct{})
		s.workers.Go(func() {
			defer close(answered)
			s.probeUntilAnswered(ctx, in)
		})
		if !wait.ClosesWithin(answered, passOverAfter) {
			s.passOver(ctx, in, true)
			<-answered
			s.passOver(ctx, in, false)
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

func (s *Set) passOver(probing context.Context, in *instance, on bool) {
	s.update(func() {
		if probing.Err() != nil {
			return
		}
		if in.passedOver = on; on {
			s.log.Warn("bypass is on and an older instance answers no Probe; its volumes go to the newest", "instance", in.id)
		}
	})
}

// until returns a context that ends with errPassedOver once passedOver is true. It needs s.mu, and so does passedOver.
func (s *Set) until(ctx context.Context, passedOver func() bool) (_ context.Context, done func()) {
	ctx, cut := context.WithCancelCause(ctx)
	if passedOver() {
		cut(errPassedOver)
	}
	go func() {
		if s.await(ctx, time.Time{}, passedOver) {
			cut(errPassedOver)
		}
	}()
	return ctx, func() { cut(nil) }
}
