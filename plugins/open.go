package plugins

import (
	"context"
	"fmt"

	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/internal/program"
	"github.com/csiward/csiward/plugins/internal/wasm"
)

// OpenWasm loads the Wasm module at path, plain, gzipped or in parts, and configures it.
// The module sees no file, network or environment. ctx bounds only the load.
func OpenWasm(ctx context.Context, path string, o Options) (Module, error) {
	m, err := wasm.Open(ctx, path, contain.Options(o))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// ReadWasm returns the plain Wasm in a file that [OpenWasm] takes.
func ReadWasm(path string) ([]byte, error) {
	module, err := wasm.Read(path, contain.Options{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return module, nil
}

// WasmPart is a piece of a module's file. Its name is its SHA-256.
type WasmPart = wasm.Part

// SplitWasm cuts a module's file into parts of at most size bytes. Their list
// stands for the file wherever the parts lie beside it.
func SplitWasm(file []byte, size int) (list []byte, parts []WasmPart) { return wasm.Split(file, size) }

// WasmParts names the parts that the file at path lists, if it is such a list.
func WasmParts(path string) []string { return wasm.Parts(path) }

// OpenExec starts the go-plugin program at path and configures it. The program
// is not sandboxed: it has this process's user and files. ctx bounds only the load.
func OpenExec(ctx context.Context, path string, o Options) (Module, error) {
	m, err := program.Open(ctx, path, contain.Options(o))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}
