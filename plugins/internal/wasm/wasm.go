// Package wasm runs policy modules on wazero.
package wasm

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	defaultTimeout = 250 * time.Millisecond
	defaultMemory  = 64 << 20
	// minStartLimit bounds an instance's start, unless the timeout is longer.
	// A start can take far longer than a timeout that suits decisions.
	minStartLimit = 5 * time.Second
)

// Module is a compiled module and its instances.
type Module struct {
	code       *code
	config     []byte
	manifest   *policy.Manifest
	timeout    time.Duration
	startLimit time.Duration
	memory     *memoryLimit
	log        *contain.Log
	lifetime   *contain.Lifetime
	pool       *pool
	dials      bool
}

// Open loads the module at path and configures its first instance.
func Open(ctx context.Context, path string, o contain.Options) (*Module, error) {
	binary, err := Read(path, o)
	if err != nil {
		return nil, err
	}
	module, err := limitTables(binary)
	if err != nil {
		return nil, err
	}
	m := &Module{
		timeout:    cmp.Or(o.Timeout, defaultTimeout),
		startLimit: max(o.Timeout, minStartLimit),
		memory:     &memoryLimit{each: min(cmp.Or(o.Memory, defaultMemory), maxMemory)},
		log:        contain.NewLog(o.Log),
		dials:      dials(module),
	}
	if m.dials {
		m.log.Explain = nameSandbox
	}
	if m.config, err = o.Config.MarshalVT(); err != nil {
		return nil, err
	}
	if m.code, err = compile(ctx, module, o.CacheDir, m.log); err != nil {
		return nil, err
	}
	first, manifest, err := m.start(ctx)
	if err != nil {
		m.code.close()
		return nil, m.explain(err)
	}
	if m.dials {
		manifest.Warnings = append(manifest.Warnings, "the module has code for the network or for files, but "+sandbox)
	}
	m.manifest, m.lifetime = manifest, contain.NewLifetime()
	m.pool = newPool(m, first)
	return m, nil
}

// Manifest is the first instance's answer to the settings.
func (m *Module) Manifest() *policy.Manifest { return m.manifest }

// Decide runs one decision on an instance that does nothing else meanwhile.
func (m *Module) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	input, err := contain.Encode(e)
	if err != nil {
		return nil, err
	}
	in, err := m.pool.take(ctx)
	if err != nil {
		return nil, err
	}
	return m.lifetime.Decide(ctx, func() (*policy.Decision, error) {
		decision, err := in.decide(m.lifetime, input, m.timeout)
		m.pool.finish(in, err)
		if err != nil {
			return nil, m.explain(err)
		}
		if m.dials {
			decision.Reason = nameSandbox(decision.Reason)
		}
		return decision, nil
	})
}

// explain names the sandbox in any failure of a module that dials, since a dial can end as a timeout too.
func (m *Module) explain(err error) error {
	if m.dials {
		return fmt.Errorf("%w (%s)", err, sandbox)
	}
	return err
}

// Close stops the decisions that outlived their callers, and frees everything.
func (m *Module) Close() error {
	m.lifetime.End()
	m.pool.close()
	m.code.close()
	return nil
}
