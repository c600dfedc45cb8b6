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

// Module is a program, and the process of it that takes new calls.
type Module struct {
	path, pin, cacheDir string
	config              []byte
	manifest            *policy.Manifest
	timeout, startLimit time.Duration
	log                 *contain.Log
	lifetime            *contain.Lifetime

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
	m := &Module{
		path: path, pin: o.SHA256, cacheDir: o.CacheDir,
		timeout: cmp.Or(o.Timeout, defaultTimeout), startLimit: max(o.Timeout, minStartLimit),
		log: contain.NewLog(o.Log), replaced: make(chan struct{}),
	}
	if m.config, err = o.Config.MarshalVT(); err != nil {
		return nil, err
	}
	if m.current, m.manifest, err = m.start(ctx); err != nil {
		return nil, err
	}
	m.lifetime = contain.NewLifetime()
	m.lifetime.Go(m.supervise)
	return m, nil
}

// Manifest is the first process's answer to the settings.
func (m *Module) Manifest() *policy.Manifest { return m.manifest }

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
	return m.lifetime.Decide(ctx, func() (*policy.Decision, error) {
		defer p.calls.Done()
		return p.decide(m.lifetime, event, m.timeout)
	})
}

// await waits for a process that accepts this call. The caller must call calls.Done on it.
func (m *Module) await(ctx context.Context) (*process, error) {
	if err := cmp.Or(context.Cause(m.lifetime), ctx.Err()); err != nil {
		return nil, err
	}
	limit := time.After(m.timeout)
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
			return nil, fmt.Errorf("the program was not restarted within its timeout of %s: %w", m.timeout, cause)
		}
	}
}

// supervise replaces each process that fails. The old one first finishes the
// calls that it has, each of which its timeout bounds.
func (m *Module) supervise() {
	var backoff wait.Backoff
	for p := m.current; p != nil; {
		select {
		case <-p.failed:
		case <-p.child.exited:
			m.log.Warn("restarting the module", p.exitError())
		case <-m.lifetime.Done():
		}
		p.retire()
		old := p
		m.lifetime.Go(func() {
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
	delay := min(time.Duration(backoff), m.timeout/4)
	for ; wait.Sleep(m.lifetime, delay) == nil && m.lifetime.Err() == nil; delay = backoff.Next(contain.FirstBackoff, maxBackoff) {
		p, manifest, err := m.start(m.lifetime)
		if err == nil && len(manifest.GetProblems()) > len(m.manifest.GetProblems()) {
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
		if m.lifetime.Err() == nil {
			m.log.Warn("cannot restart the module", err)
		}
	}
	return nil
}

// Close kills the program and waits until it has gone.
func (m *Module) Close() error {
	m.lifetime.End()
	return nil
}
