package catalog

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"os"

	"github.com/csiward/csiward/broker/internal/registry"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// Push stores a Wasm module in a registry, if it loads. A gzipped one is unzipped, as its media type requires.
func Push(ctx context.Context, file, repository string) (registry.Reference, error) {
	module, err := Source{Name: file, Runtime: Wasm}.Open(ctx, plugins.Options{Config: &policy.Config{}})
	if err != nil {
		return registry.Reference{}, err
	}
	_ = module.Close() // it has shown that it loads, and so that its size is within the limit
	wasm, err := os.ReadFile(file)
	if zipped, notZipped := gzip.NewReader(bytes.NewReader(wasm)); notZipped == nil {
		wasm, err = io.ReadAll(zipped)
	}
	if err != nil {
		return registry.Reference{}, err
	}
	return registry.Push(ctx, wasm, repository)
}
