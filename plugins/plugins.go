// Package plugins runs policy modules: compiled in, as Wasm, or as go-plugin
// programs. Whatever a module does, a call returns: with its answer, or with an
// error that says what went wrong. It also scaffolds and builds policies.
//
// It serves the csiward command, and is not a Go API: only plugins/policy and plugins/module are.
package plugins

import (
	"context"
	"fmt"

	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/internal/panics"
	"github.com/csiward/csiward/plugins/internal/program"
	"github.com/csiward/csiward/plugins/internal/wasm"
	"github.com/csiward/csiward/plugins/policy"
)

// Module is a loaded and configured policy. It is safe for concurrent use.
type Module interface {
	// Manifest is the module's answer to its settings, problems included. Do
	// not change it.
	Manifest() *policy.Manifest

	// Decide never returns a nil decision without an error. After a failure
	// the module is replaced, and later calls wait a bounded time for the
	// replacement. When ctx ends, Decide returns its error at once and the
	// module finishes the decision unharmed.
	Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error)

	// Close frees all that the module uses. No Decide may be running.
	Close() error
}

// QuotedError is the part of a failure that quotes the module.
type QuotedError = contain.QuotedError

// Options say how to load a module.
type Options = contain.Options

// OpenWasm loads the Wasm module at path, plain, gzipped or in parts, and configures it.
// The module sees no file, network or environment. ctx bounds only the load.
func OpenWasm(ctx context.Context, path string, o Options) (Module, error) {
	var m *wasm.Module
	binary, err := readWasm(path, o)
	if err == nil {
		m, err = wasm.Open(ctx, binary, o)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// OpenExec starts the go-plugin program at path and configures it. The program
// is not sandboxed: it has this process's user and files. ctx bounds only the load.
func OpenExec(ctx context.Context, path string, o Options) (Module, error) {
	m, err := program.Open(ctx, path, o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// OpenBuiltin runs p in this process. A panic in it is returned as an error.
func OpenBuiltin(p policy.Policy, o Options) (_ Module, err error) {
	defer recoverInto(&err)
	log := func(line string) {
		if o.Log != nil {
			o.Log.Info("module log", "line", line)
		}
	}
	return &builtin{policy: p, manifest: policy.Configure(p, o.Config, log)}, nil
}

type builtin struct {
	policy   policy.Policy
	manifest *policy.Manifest
}

func (b *builtin) Manifest() *policy.Manifest { return b.manifest }

func (b *builtin) Decide(_ context.Context, e *policy.Event) (_ *policy.Decision, err error) {
	defer recoverInto(&err)
	if d := b.policy.Decide(e); d != nil {
		return d, nil
	}
	return &policy.Decision{}, nil
}

func (b *builtin) Close() error { return nil }

func recoverInto(err *error) {
	if r := recover(); r != nil {
		*err = contain.Reported(panics.Describe(r))
	}
}
