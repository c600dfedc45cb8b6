package operation

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/csiward/csiward/broker/internal/core/chain"
)

// errFreed ends a wait whose reason a bypass or a reload has taken away.
var errFreed = errors.New("cancelled, since the policy that held the call no longer applies")

// holds has every wait that exists only because of a policy (G11).
type holds struct {
	mu  sync.Mutex
	all map[*hold]struct{}
}

// hold is one such wait. Its functions run on any goroutine, and must not block.
type hold struct {
	stands func() bool
	free   func()
}

// add calls free once stands reports false, unless remove is called first.
func (hs *holds) add(stands func() bool, free func()) (remove func()) {
	h := &hold{stands, free}
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.all == nil {
		hs.all = map[*hold]struct{}{}
	}
	hs.all[h] = struct{}{}
	hs.check(h)
	return func() {
		hs.mu.Lock()
		defer hs.mu.Unlock()
		delete(hs.all, h)
	}
}

func (hs *holds) check(h *hold) {
	if !h.stands() {
		delete(hs.all, h)
		h.free()
	}
}

// while returns a context that also ends, with errFreed, once stands reports false.
func (hs *holds) while(ctx context.Context, stands func() bool) (held context.Context, done func()) {
	held, cancel := context.WithCancelCause(ctx)
	remove := hs.add(stands, func() { cancel(errFreed) })
	return held, func() {
		remove()
		cancel(nil)
	}
}

func freed(held context.Context) bool { return errors.Is(context.Cause(held), errFreed) }

// Reconsider frees the calls that a policy holds which is now bypassed. Call it
// after each change of what the chain's bypass function answers.
func (c *Core) Reconsider() {
	c.holds.mu.Lock()
	defer c.holds.mu.Unlock()
	for h := range c.holds.all {
		c.holds.check(h)
	}
}

// anyEnforces returns a test of whether the current config still enforces one of
// these policies for the call's volume.
func (o *operation) anyEnforces(policies []*chain.Link) func() bool {
	volume := o.Request.VolumeId
	return func() bool {
		return slices.ContainsFunc(policies, func(l *chain.Link) bool { return o.core.chain.Load().Enforces(l.Name, volume) })
	}
}

// adoptCurrentChain lets a call that has sent nothing yet follow a reload or a bypass.
func (o *operation) adoptCurrentChain() {
	if o.core.chain.Load() != o.Chain {
		setup := o.core.enter()
		o.adopted, o.Chain = append(o.adopted, setup), setup.Chain
	}
	o.links = o.Chain.Select(o.Method, o.Request)
	o.ordered = o.ordered && o.Chain.Enforcing(o.Request.VolumeId)
}

// whileChainStands returns a context that also ends with a reload, or with a
// bypass of one of the call's policies.
func (o *operation) whileChainStands(ctx context.Context) (held context.Context, done func()) {
	if len(o.links) == 0 {
		return ctx, func() {}
	}
	began, links, volume := o.Chain, o.links, o.Request.VolumeId
	return o.core.holds.while(ctx, func() bool {
		return o.core.chain.Load() == began && !slices.ContainsFunc(links, func(l *chain.Link) bool { return began.Bypassed(l, volume) })
	})
}

// whilePolicyStands returns a context that also ends when the policy is bypassed,
// or when a reload takes it out meanwhile.
func (o *operation) whilePolicyStands(ctx context.Context, l *chain.Link) (held context.Context, done func()) {
	began, volume := o.core.chain.Load(), o.Request.VolumeId
	return o.core.holds.while(ctx, func() bool {
		now := o.core.chain.Load()
		return !now.Bypassed(l, volume) && (now == began || now.Has(l.Name))
	})
}
