// Package wasm runs policy modules on wazero.
package wasm

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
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

// HowToMake ends an error about a file that is no usable module.
const HowToMake = "build one with `csiward policy build`"

// Module is a compiled module and its instances.
type Module struct {
	*contain.Host
	code   *code
	memory *memoryLimit
	pool   *pool
	dials  bool
}

// Open compiles the module and configures its first instance.
func Open(ctx context.Context, binary []byte, o contain.Options) (*Module, error) {
	module, err := limitTables(binary)
	if err != nil {
		return nil, err
	}
	m := &Module{memory: &memoryLimit{each: min(cmp.Or(o.Memory, defaultMemory), maxMemory)}, dials: dials(module)}
	if m.Host, err = contain.NewHost(o, defaultTimeout, minStartLimit); err != nil {
		return nil, err
	}
	if m.dials {
		m.Log.Explain = nameSandbox
	}
	if m.code, err = compile(ctx, module, o.CacheDir, m.Log); err != nil {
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
	m.First, m.pool = manifest, newPool(m, first)
	return m, nil
}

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
	return m.Await(ctx, func() (*policy.Decision, error) {
		decision, err := in.decide(m.Lifetime, input, m.Timeout)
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
	err := m.Host.Close()
	m.pool.close()
	m.code.close()
	return err
}

const (
	sandbox = "a Wasm module runs in a sandbox with no network and no files; if it needs them, make it a go-plugin program under `exec`"
	// rustUnsupported is the error of all of Rust's std::net and std::fs.
	rustUnsupported = "operation not supported on this platform"
)

var networkError = regexp.MustCompile(`\b(dial|read|write) (tcp|udp|unix)|\blookup \S+( on |: )|` + rustUnsupported)

// dials reports whether the module has code for the network. The host never sees that code
// run: Go's net package fakes a network inside the guest, and Rust's fails at once.
func dials(module []byte) bool {
	// A linker keeps each of these only for a program that uses it. The last two are WASI's.
	marks := []string{"net.(*Dialer).DialContext", rustUnsupported, "\x09sock_send", "\x09sock_recv"}
	return slices.ContainsFunc(marks, func(mark string) bool { return bytes.Contains(module, []byte(mark)) })
}

// nameSandbox adds the cause to a module's text about the network, which would blame the other side.
func nameSandbox(text string) string {
	if networkError.MatchString(text) {
		return text + " (" + sandbox + ")"
	}
	return text
}
