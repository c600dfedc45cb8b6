package catalog

import (
	"context"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// Covers returns the methods that a Wasm module asks about with no settings, if it loads.
func Covers(ctx context.Context, file string) (methods []string, err error) {
	module, err := Source{Name: file, Runtime: Wasm}.Open(ctx, plugins.Options{Config: &policy.Config{SeesMounts: true}})
	if err != nil {
		return nil, err
	}
	defer module.Close() //nolint:errcheck // it has decided nothing
	for _, m := range chain.Methods(chain.Policy{Module: module}) {
		methods = append(methods, m.Name)
	}
	return methods, nil
}
