// Package catalog finds a module by what its author calls it, a file or a
// built-in's name, and describes it.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/registry"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// Find takes a built-in's name for the built-in, whatever files there are.
func Find(ctx context.Context, name string) (modules.Source, error) {
	if registry.IsReference(name) {
		ref, err := registry.Parse(name)
		if err != nil {
			return modules.Source{}, fmt.Errorf("%s %w", name, err)
		}
		artifact, err := registry.Pull(ctx, ref)
		return modules.Source{Name: ref.String(), Runtime: modules.Wasm, Pulled: string(artifact.Wasm)}, err
	}
	if slices.Contains(policies.Names(), strings.ToLower(name)) {
		return modules.Source{Name: strings.ToLower(name), Runtime: modules.Builtin}, nil
	}
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(name, "./"):
		return modules.Source{}, errors.New(yamldoc.Unknown("there is no file and no built-in", name, policies.Names()))
	case err != nil:
		return modules.Source{Name: name, Runtime: modules.Wasm}, nil //nolint:nilerr // opening it gives a better error
	case info.IsDir():
		return modules.Source{}, fmt.Errorf("%s is a folder; make its module with `csiward policy build %[1]s -o policy.wasm`, and name that file", name)
	case slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(name))):
		return modules.Source{}, fmt.Errorf("%s is not a module; name the module first: a .wasm file, a program or a built-in", name)
	case info.Mode().IsRegular() && isProgram(name):
		return modules.Source{Name: name, Runtime: modules.Exec}, nil
	default:
		return modules.Source{Name: name, Runtime: modules.Wasm}, nil
	}
}

// isProgram never takes a file that is named as Wasm for one: whoever names
// such a file counts on its sandbox.
func isProgram(path string) bool {
	if slices.Contains([]string{".wasm", ".gz"}, strings.ToLower(filepath.Ext(path))) {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 4))
	const elf, machO, script = "\x7fELF", "\xcf\xfa\xed\xfe", "#!"
	return string(start) == elf || string(start) == machO || strings.HasPrefix(string(start), script)
}

// Open loads the module as the broker would, with the user's cache of compiled Wasm.
func Open(ctx context.Context, s modules.Source, o plugins.Options) (plugins.Module, error) {
	if s.Runtime == modules.Wasm {
		o.CacheDir = CacheDir()
	}
	return s.Open(ctx, o)
}

// CacheDir is where compiled Wasm is kept, or "" if the user has no cache directory.
func CacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "csiward")
}

// Covers returns the methods that a Wasm module asks about with no settings, if it loads.
func Covers(ctx context.Context, file string) (methods []string, err error) {
	module, err := Open(ctx, modules.Source{Name: file, Runtime: modules.Wasm}, plugins.Options{Config: &policy.Config{SeesMounts: true}})
	if err != nil {
		return nil, err
	}
	defer module.Close() //nolint:errcheck // it has decided nothing
	for _, m := range chain.Methods(chain.Policy{Module: module}) {
		methods = append(methods, m.Name)
	}
	return methods, nil
}
