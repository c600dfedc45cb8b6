package broker

import (
	"context"
	"log/slog"
	"regexp"
	"strings"

	"github.com/csiward/csiward/broker/internal/modules/catalog"
	"github.com/csiward/csiward/broker/internal/policytest"
	"github.com/csiward/csiward/broker/internal/registry"
	"github.com/csiward/csiward/plugins"
)

// Cases is a file of cases for one module or config.
type Cases struct {
	// Module is a built-in's name, or the path of a Wasm module, a go-plugin program or a config file.
	Module string
	File   string
	// Only, if set, picks the cases by name.
	Only *regexp.Regexp
	// Verbose has the report's text tell what happens in every case, and not only in those that fail.
	Verbose bool
}

// Run runs the cases through the module's runtime and the broker's guards,
// against a scripted driver. Its error is for a file or a module that cannot be
// read, and has a line for each mistake.
func (c Cases) Run(ctx context.Context) (Report, error) {
	results, err := policytest.Run(ctx, c.Module, c.File, c.Only)
	results.Verbose = c.Verbose
	return results, err
}

// InspectPolicy reports what a module, named as in [Cases], says of itself
// under these settings, which are YAML or empty. It runs the module, which logs
// to log if that is not nil.
func InspectPolicy(ctx context.Context, module, settings string, log *slog.Logger) (Report, error) {
	return catalog.Inspect(ctx, module, settings, log)
}

// PushPolicy stores the Wasm module in file as an OCI artifact under REPOSITORY[:TAG].
// It returns the reference by which a config names the module, and what it covers.
func PushPolicy(ctx context.Context, file, repository string) (reference string, covers []string, err error) {
	if covers, err = PolicyCovers(ctx, file); err != nil {
		return "", nil, err
	}
	wasm, err := plugins.ReadWasm(file) // its media type allows no gzip
	if err != nil {
		return "", nil, ForTerminal(err)
	}
	ref, err := registry.Push(ctx, wasm, repository)
	if err != nil {
		return "", nil, ForTerminal(err)
	}
	return ref.String(), covers, nil
}

// PolicyCovers loads the Wasm module in file with no settings, and returns the methods that it asks about.
func PolicyCovers(ctx context.Context, file string) ([]string, error) {
	methods, err := catalog.Covers(ctx, file)
	return methods, ForTerminal(err)
}

// PolicyEntry is the item of a config's policies for a Wasm module, as lines of YAML.
func PolicyEntry(wasm string, covers []string) string {
	entry := "- wasm: " + wasm + "\n"
	if len(covers) > 0 {
		entry += "  covers: [" + strings.Join(covers, ", ") + "]\n"
	}
	return entry
}

// ListPolicies reports the built-ins and their settings.
func ListPolicies(ctx context.Context) (Report, error) { return catalog.List(ctx) }
