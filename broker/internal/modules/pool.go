// Package modules turns configured policies into loaded ones. A module whose file
// and settings are unchanged is shared between one config and the next, and is
// closed when the last that uses it is released.
package modules

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/modules/rules"
	"github.com/csiward/csiward/broker/internal/registry"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// Pool holds the modules in use. It is safe for concurrent use.
type Pool struct {
	// CacheAnswers, if set before the first load, says whether the cache can be used without hanging.
	CacheAnswers func() bool

	// Pull gets a module from a registry. By default it waits until that has answered.
	Pull func(context.Context, registry.Reference) (registry.Artifact, error)

	cacheDir string
	log      *slog.Logger
	digests  digests

	mu      sync.Mutex
	modules map[moduleKey]*sharedModule
}

// NewPool returns an empty pool. Compiled Wasm is kept in cacheDir, if set.
func NewPool(cacheDir string, log *slog.Logger) *Pool {
	return &Pool{Pull: registry.Pull, cacheDir: cacheDir, log: log, modules: map[moduleKey]*sharedModule{}}
}

// moduleKey is all that goes into a loaded module. The driver and the policy's
// name are part of it so that no two policies share the instances of one.
type moduleKey struct {
	listen, name    string
	use, wasm, exec string
	digest, pin     string
	settings, rules string
	seesMounts      bool
	secrets         bool
	timeout         time.Duration
	memory          int64
}

// code is that of a module which has no file.
type code struct {
	rules *config.Rules
	wasm  []byte
}

type sharedModule struct {
	plugins.Module
	key   moduleKey
	users int
}

// acquire returns the module for the key, loading it if need be.
func (p *Pool) acquire(ctx context.Context, key moduleKey, given code) (m *sharedModule, fresh bool, err error) {
	if m := p.retain(key); m != nil {
		return m, false, nil
	}
	module, err := p.open(ctx, key, given)
	if err != nil {
		return nil, false, err
	}
	if key.secrets {
		module = redactingModule{module}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.modules[key] = &sharedModule{Module: module, key: key, users: 1}
	return p.modules[key], true, nil
}

func (p *Pool) retain(key moduleKey) *sharedModule {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.modules[key]
	if m != nil {
		m.users++
	}
	return m
}

func (p *Pool) release(m *sharedModule) {
	p.mu.Lock()
	m.users--
	last := m.users == 0
	if last && p.modules[m.key] == m {
		delete(p.modules, m.key)
	}
	p.mu.Unlock()
	if !last {
		return
	}
	if err := m.Close(); err != nil {
		p.log.Warn("a retired module did not close cleanly", "policy", m.key.name, "error", err)
	}
}

func (p *Pool) open(ctx context.Context, key moduleKey, given code) (plugins.Module, error) {
	o := plugins.Options{
		Config: &policy.Config{SettingsJson: key.settings, SeesMounts: key.seesMounts, Methods: method.Names()},
		Wasm:   string(given.wasm), SHA256: key.pin, Timeout: key.timeout, Memory: key.memory, Log: p.logFor(key),
	}
	switch {
	case given.rules != nil:
		return rules.Open(given.rules)
	case key.wasm != "":
		if o.SHA256 == "" {
			// Pin the digest, so that the code that runs is the code saved as last good, even if the file changes now.
			o.SHA256 = key.digest
		}
		// Compiling leaves tens of megabytes of garbage, which an idle broker would keep for minutes.
		defer debug.FreeOSMemory()
		return p.openWasm(ctx, key.wasm, o)
	case key.exec != "":
		o.CacheDir = p.cacheDir // for its socket, since a sidecar can write nowhere else
		return plugins.OpenExec(ctx, key.exec, o)
	}
	builtin := policies.New(key.use)
	if builtin == nil {
		return nil, fmt.Errorf("there is no built-in %q", key.use)
	}
	return plugins.OpenBuiltin(builtin, o)
}

func (p *Pool) logFor(key moduleKey) *slog.Logger {
	log := p.log.With("listen", key.listen, "policy", key.name)
	if key.secrets {
		return slog.New(redactingHandler{next: log.Handler()})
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
