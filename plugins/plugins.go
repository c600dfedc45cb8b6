// Package plugins runs policy modules: compiled in, as Wasm, or as go-plugin
// programs. Whatever a module does, a call returns: with its answer, or with an
// error that says what went wrong.
package plugins

import (
	"context"
	"log/slog"
	"time"

	"github.com/csiward/csiward/plugins/internal/contain"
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

	// Close frees all that the module holds. No Decide may be running.
	Close() error
}

// QuotedError is the part of a failure that quotes the module: its panic, its
// stderr or its own error message. The text is Label, which is the host's,
// followed by Quote, which may hold anything that the module has seen.
type QuotedError = contain.QuotedError

// Options say how to load a module.
type Options struct {
	// Config is handed to the module's configure.
	Config *policy.Config
	// Wasm, if set, is the content of a Wasm module's file, which is then not read.
	Wasm string
	// SHA256, if set, is the hex digest that the module's file must have.
	SHA256 string
	// Timeout bounds one decision, from when the module gets it. Zero means
	// 250ms for Wasm and 5s for a program.
	Timeout time.Duration
	// Memory bounds one Wasm instance, in bytes. Zero means 64 MiB.
	Memory int64
	// CacheDir, if set, keeps compiled Wasm code between loads, and holds a
	// starting program's socket. Only the broker's user may be able to write it.
	CacheDir string
	// Log gets the module's own log lines. Nil discards them.
	Log *slog.Logger
}
