// Package plugins runs policy modules: compiled in, as Wasm, or as go-plugin
// programs. Whatever a module does, a call returns: with its answer, or with an
// error that says what went wrong.
package plugins

import (
	"context"
	"log/slog"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

// Module is a loaded and configured policy. It is safe for concurrent use.
type Module interface {
	// Manifest is the module's answer to its settings, problems included. Do
	// not change it.
	Manifest() *policy.Manifest

	// Decide never returns a nil decision without an error. After a failure
	// the module is replaced, and later calls wait for the replacement for as
	// long as the timeout allows.
	Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error)

	// Close frees all that the module holds. No Decide may be running.
	Close() error
}

// Options say how to load a module.
type Options struct {
	// Config is handed to the module's configure.
	Config *policy.Config
	// SHA256, if set, is the hex digest that the module's file must have.
	SHA256 string
	// Timeout bounds one decision. Zero means 250ms for Wasm and 5s for a program.
	Timeout time.Duration
	// Memory bounds one Wasm instance, in bytes. Zero means 64 MiB.
	Memory int64
	// CacheDir, if set, keeps compiled Wasm code between runs.
	CacheDir string
	// Log gets the module's own log lines. Nil discards them.
	Log *slog.Logger
}
