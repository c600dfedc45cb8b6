package wasm

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/internal/contain"
)

const (
	maxInstances = 16
	maxIdle      = 4
	// growAfter is how long a call waits before it asks for another instance.
	// A decision takes far less than a start, so a burst needs no new ones.
	growAfter = 10 * time.Millisecond
)

// pool hands instances to calls in the order that they came. It starts them in
// the background, one at a time, so that a caller that gives up does not abort a start.
type pool struct {
	module        *Module
	idle          chan *instance
	changed       wait.Signal
	live, waiting atomic.Int32
	startErr      atomic.Pointer[error] // of the last start
	// decided and failed count the decisions that ended well and badly.
	decided, failed atomic.Int64
}

func newPool(m *Module, first *instance) *pool {
	p := &pool{module: m, idle: make(chan *instance, maxInstances), changed: wait.NewSignal()}
	p.add(first)
	m.Go(p.startInstances)
	return p
}

func (p *pool) take(ctx context.Context) (*instance, error) {
	if err := cmp.Or(context.Cause(p.module.Lifetime), ctx.Err()); err != nil {
		return nil, err
	}
	select {
	case in := <-p.idle:
		return in, nil
	default:
		return p.await(ctx)
	}
}

func (p *pool) await(ctx context.Context) (*instance, error) {
	// A callback, because leaving the select would lose the place in the queue.
	ask := time.AfterFunc(growAfter, func() {
		p.waiting.Add(1)
		p.changed.Send()
	})
	defer func() {
		if !ask.Stop() {
			p.waiting.Add(-1)
		}
	}()
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() { giveUp(p.awaitBroken(waiting)) }()
	select {
	case in := <-p.idle:
		return in, nil
	case <-p.module.Lifetime.Done():
		return nil, context.Cause(p.module.Lifetime)
	case <-waiting.Done():
		return nil, cmp.Or(ctx.Err(), context.Cause(waiting))
	}
}

// awaitBroken returns once the module has only failed for a while, or ctx ends. A
// module that is merely slow, as on a starved node, keeps its callers waiting.
func (p *pool) awaitBroken(ctx context.Context) error {
	// Enough for a stuck instance to time out and be replaced.
	limit := p.module.Timeout + minStartLimit
	if p.startErr.Load() != nil {
		limit = p.module.Timeout
	}
	for decided, failed := p.decided.Load(), p.failed.Load(); ; {
		if err := wait.Sleep(ctx, limit); err != nil {
			return err
		}
		switch startErr := p.startErr.Load(); {
		case p.decided.Load() != decided:
			decided, failed = p.decided.Load(), p.failed.Load()
		case startErr != nil && p.live.Load() == 0:
			return fmt.Errorf("the module was not replaced within %s: %w", limit, *startErr)
		case p.failed.Load() > failed+1: // one failure may be that call's own
			return fmt.Errorf("no instance of the module came free, and all its decisions failed for %s; the log says why", limit)
		}
	}
}

// finish takes an instance back after a decision.
func (p *pool) finish(in *instance, err error) {
	if err != nil {
		p.failed.Add(1)
	} else {
		p.decided.Add(1)
	}
	if err != nil || in.memory.nearLimit() || len(p.idle) >= maxIdle {
		p.drop(in)
		return
	}
	p.idle <- in
}

func (p *pool) add(in *instance) {
	p.live.Add(1)
	p.idle <- in
}

func (p *pool) drop(in *instance) {
	in.close()
	p.live.Add(-1)
	p.changed.Send()
}

func (p *pool) needsInstance() bool {
	live := p.live.Load()
	return live == 0 || p.waiting.Load() > 0 && len(p.idle) == 0 && live < maxInstances && !p.module.memory.totalReached()
}

func (p *pool) startInstances() {
	lifetime := p.module.Lifetime
	var backoff wait.Backoff
	for lifetime.Err() == nil {
		if !p.needsInstance() {
			p.changed.Await(lifetime, nil)
			continue
		}
		in, _, err := p.module.start(lifetime)
		if err != nil {
			p.startErr.Store(&err)
			_ = wait.Sleep(lifetime, time.Duration(backoff)) // the loop checks for the end
			backoff.Next(contain.FirstBackoff, minStartLimit)
			continue
		}
		backoff = 0
		p.startErr.Store(nil)
		p.add(in)
	}
}

// close must follow the end of the module's lifetime, when no instance is in use.
func (p *pool) close() {
	for len(p.idle) > 0 {
		p.drop(<-p.idle)
	}
}
