package wasm

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/plugins/internal/contain"
)

const (
	maxInstances = 16
	maxIdle      = 4
	// patience is how long a call waits before it asks for another instance.
	// A decision takes far less than a start, so a burst needs no new ones.
	patience = 10 * time.Millisecond
)

// pool hands instances to calls in the order that they came. It starts them in
// the background, one at a time, so that no caller's going can waste a start.
type pool struct {
	module       *Module
	idle         chan *instance
	changed      chan struct{}
	live, asking atomic.Int32
	startErr     atomic.Pointer[error] // of the last start
}

func newPool(m *Module, first *instance) *pool {
	p := &pool{module: m, idle: make(chan *instance, maxInstances), changed: make(chan struct{}, 1)}
	p.add(first)
	m.life.Go(p.supply)
	return p
}

func (p *pool) take(ctx context.Context) (*instance, error) {
	if err := causeOr(p.module.life, ctx.Err()); err != nil {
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
	ask := time.AfterFunc(patience, func() {
		p.asking.Add(1)
		p.signal()
	})
	defer func() {
		if !ask.Stop() {
			p.asking.Add(-1)
		}
	}()
	// Enough for a stuck instance to time out and be replaced.
	limit := p.module.timeout + minStartLimit
	if p.startErr.Load() != nil {
		limit = p.module.timeout
	}
	select {
	case in := <-p.idle:
		return in, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(limit):
	}
	if err := p.startErr.Load(); err != nil {
		return nil, fmt.Errorf("the module was not replaced within %s: %w", limit, *err)
	}
	return nil, fmt.Errorf("no instance of the module came free within the limit of %s; its decisions are too slow for this many calls, so speed them up or narrow `match`", limit)
}

func (p *pool) add(in *instance) {
	p.live.Add(1)
	p.idle <- in
}

func (p *pool) put(in *instance) {
	if len(p.idle) >= maxIdle {
		p.drop(in)
		return
	}
	p.idle <- in
}

func (p *pool) drop(in *instance) {
	in.close()
	p.live.Add(-1)
	p.signal()
}

func (p *pool) signal() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func (p *pool) short() bool {
	live := p.live.Load()
	return live == 0 || p.asking.Load() > 0 && len(p.idle) == 0 && live < maxInstances && !p.module.memory.crowded()
}

func (p *pool) supply() {
	life := p.module.life
	for failures := 0; life.Err() == nil; {
		if !p.short() {
			select {
			case <-p.changed:
			case <-life.Done():
			}
			continue
		}
		in, _, err := p.module.start(life)
		if err != nil {
			failures++
			p.startErr.Store(&err)
			life.Sleep(contain.Backoff(failures, minStartLimit))
			continue
		}
		failures = 0
		p.startErr.Store(nil)
		p.add(in)
	}
}

// close needs the module's life to have ended, which brings all instances back.
func (p *pool) close() {
	for len(p.idle) > 0 {
		p.drop(<-p.idle)
	}
}
