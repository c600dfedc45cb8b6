// Package load turns configured policies into loaded ones. A module whose file
// and settings are unchanged is shared between one config and the next, and is
// closed when the last that uses it is released.
package load

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// Pool holds the modules in use. It is safe for concurrent use.
type Pool struct {
	cacheDir string
	log      *slog.Logger
	digests  digests

	mu      sync.Mutex
	modules map[recipe]*shared
}

// NewPool returns an empty pool. Compiled Wasm is kept in cacheDir, if set.
func NewPool(cacheDir string, log *slog.Logger) *Pool {
	return &Pool{cacheDir: cacheDir, log: log, modules: map[recipe]*shared{}}
}

// recipe is all that goes into a loaded module. The driver and the policy's
// name are part of it so that no two policies share the instances of one.
type recipe struct {
	listen, name    string
	use, wasm, exec string
	digest, pin     string
	settings        string
	seesMounts      bool
	secrets         bool
	timeout         time.Duration
	memory          int64
}

type shared struct {
	plugins.Module
	recipe recipe
	users  int
}

// acquire returns the module of the recipe, loading it if need be.
func (p *Pool) acquire(ctx context.Context, r recipe) (m *shared, fresh bool, err error) {
	if m := p.retain(r); m != nil {
		return m, false, nil
	}
	module, err := p.open(ctx, r)
	if err != nil {
		return nil, false, err
	}
	if r.secrets {
		module = unquoted{module}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.modules[r] = &shared{Module: module, recipe: r, users: 1}
	return p.modules[r], true, nil
}

func (p *Pool) retain(r recipe) *shared {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.modules[r]
	if m != nil {
		m.users++
	}
	return m
}

func (p *Pool) release(m *shared) {
	p.mu.Lock()
	m.users--
	last := m.users == 0
	if last && p.modules[m.recipe] == m {
		delete(p.modules, m.recipe)
	}
	p.mu.Unlock()
	if !last {
		return
	}
	if err := m.Close(); err != nil {
		p.log.Warn("a retired module did not close cleanly", "policy", m.recipe.name, "error", err)
	}
}

func (p *Pool) open(ctx context.Context, r recipe) (plugins.Module, error) {
	o := plugins.Options{
		Config: &policy.Config{SettingsJson: r.settings, SeesMounts: r.seesMounts, Methods: method.Names()},
		SHA256: r.pin, Timeout: r.timeout, Memory: r.memory, Log: p.logFor(r),
	}
	switch {
	case r.wasm != "":
		if o.SHA256 == "" {
			// What runs must be what is saved as last good, should the file change now.
			o.SHA256 = r.digest
		}
		o.CacheDir = p.cacheDir
		// Compiling leaves tens of megabytes of garbage, which an idle broker would keep for minutes.
		defer debug.FreeOSMemory()
		return plugins.OpenWasm(ctx, r.wasm, o)
	case r.exec != "":
		return plugins.OpenExec(ctx, r.exec, o)
	}
	builtin := policies.New(r.use)
	if builtin == nil {
		return nil, fmt.Errorf("there is no built-in %q", r.use)
	}
	return plugins.OpenBuiltin(builtin, o)
}

func (p *Pool) logFor(r recipe) *slog.Logger {
	log := p.log.With("listen", r.listen, "policy", r.name)
	if r.secrets {
		return slog.New(discreet{log.Handler()})
	}
	return log
}

// Manifests returns what each built-in says of itself with no settings.
func Manifests() ([]*policy.Manifest, error) {
	var manifests []*policy.Manifest
	for _, name := range policies.Names() {
		m, err := plugins.OpenBuiltin(policies.New(name), plugins.Options{Config: &policy.Config{Methods: method.Names()}})
		if err != nil {
			return nil, fmt.Errorf("built-in %s: %w", name, err)
		}
		manifests = append(manifests, m.Manifest())
	}
	return manifests, nil
}
