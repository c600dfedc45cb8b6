// Package program runs policy modules as go-plugin programs.
package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	defaultTimeout = 5 * time.Second
	minStartLimit  = 10 * time.Second
	maxBackoff     = 5 * time.Second
)

// Module is a program, and the process of it that takes new calls. Close kills the program and waits until it has gone.
type Module struct {
	*contain.Host
	path, pin, cacheDir string

	mu       sync.Mutex
	current  *process
	replaced chan struct{} // closes when current changes
	startErr error         // of the last start
}

// Open starts the program at path and configures it.
func Open(ctx context.Context, path string, o contain.Options) (*Module, error) {
	// A bare name would otherwise be looked up in PATH.
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	m := &Module{path: path, pin: o.SHA256, cacheDir: o.CacheDir, replaced: make(chan struct{})}
	if m.Host, err = contain.NewHost(o, defaultTimeout, minStartLimit); err != nil {
		return nil, err
	}
	if m.current, m.First, err = m.start(ctx); err != nil {
		return nil, err
	}
	m.Go(m.supervise)
	return m, nil
}

// Decide waits up to the timeout for a process, and as long again for its decision.
func (m *Module) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	input, err := contain.Encode(e)
	if err != nil {
		return nil, err
	}
	decision, err := m.decide(ctx, input)
	if errors.Is(err, errNotReceived) {
		return m.decide(ctx, input)
	}
	return decision, err
}

func (m *Module) decide(ctx context.Context, event []byte) (*policy.Decision, error) {
	p, err := m.await(ctx)
	if err != nil {
		return nil, err
	}
	return m.Await(ctx, func() (*policy.Decision, error) {
		defer p.calls.Done()
		return p.decide(m.Lifetime, event, m.Timeout)
	})
}

// await waits for a process that accepts this call. The caller must call calls.Done on it.
func (m *Module) await(ctx context.Context) (*process, error) {
	if err := cmp.Or(context.Cause(m.Lifetime), ctx.Err()); err != nil {
		return nil, err
	}
	limit := time.After(m.Timeout)
	for {
		m.mu.Lock()
		p, replaced := m.current, m.replaced
		m.mu.Unlock()
		if p.admit() {
			return p, nil
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-limit:
			m.mu.Lock()
			defer m.mu.Unlock()
			cause := cmp.Or(m.startErr, errors.New("it is still starting; make it start faster, or raise `timeout`"))
			return nil, fmt.Errorf("the program was not restarted within its timeout of %s: %w", m.Timeout, cause)
		}
	}
}

// supervise replaces each process that fails. The old one first finishes the
// calls that it has, each of which its timeout bounds.
func (m *Module) supervise() {
	var backoff wait.Backoff
	for p := m.current; p != nil; {
		select {
		case <-p.retired:
		case <-p.child.exited:
			m.Log.Warn("restarting the module", p.exitError())
		case <-m.Lifetime.Done():
		}
		p.retire()
		old := p
		m.Go(func() {
			old.calls.Wait()
			old.stop()
		})
		if p.decided.Load() || time.Since(p.began) > maxBackoff {
			backoff = 0
		}
		p = m.restart(backoff)
		backoff.Next(contain.FirstBackoff, maxBackoff)
	}
}

// restart returns the new current process, or nil once the module is closed.
func (m *Module) restart(backoff wait.Backoff) *process {
	// The first delay is capped so that waiting calls do not time out on a program that can start.
	delay := min(time.Duration(backoff), m.Timeout/4)
	for ; wait.Sleep(m.Lifetime, delay) == nil && m.Lifetime.Err() == nil; delay = backoff.Next(contain.FirstBackoff, maxBackoff) {
		p, manifest, err := m.start(m.Lifetime)
		if err == nil && len(manifest.GetProblems()) > len(m.First.GetProblems()) {
			p.stop()
			err = fmt.Errorf("it now refuses its settings (%s); run `csiward validate`", contain.Line(manifest.GetProblems()[0].GetMessage()))
		}
		m.mu.Lock()
		if m.startErr = err; err == nil {
			close(m.replaced)
			m.current, m.replaced = p, make(chan struct{})
		}
		m.mu.Unlock()
		if err == nil {
			return p
		}
		if m.Lifetime.Err() == nil {
			m.Log.Warn("cannot restart the module", err)
		}
	}
	return nil
}
