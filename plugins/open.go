package plugins

import (
	"context"
	"fmt"

	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/internal/program"
	"github.com/csiward/csiward/plugins/internal/wasm"
)

// OpenWasm loads the Wasm module at path, plain or gzipped, and configures it.
// The module sees no file, network or environment. ctx bounds only the load.
func OpenWasm(ctx context.Context, path string, o Options) (Module, error) {
	m, err := wasm.Open(ctx, path, contain.Options(o))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// OpenExec starts the go-plugin program at path and configures it. The program
// is not sandboxed: it has this process's user and files. ctx bounds only the load.
func OpenExec(ctx context.Context, path string, o Options) (Module, error) {
	m, err := program.Open(ctx, path, contain.Options(o))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}
