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
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/registry"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/policies"
)

// Runtime is how a module runs.
type Runtime string

// The runtimes.
const (
	Builtin Runtime = "built-in"
	Wasm    Runtime = "wasm"
	Exec    Runtime = "exec"
)

// Source is a module that has not been loaded.
type Source struct {
	// Name is a built-in's, a file's path, or a reference to a registry.
	Name    string
	Runtime Runtime
	// pulled is the module behind a reference.
	pulled string
}

// Find takes a built-in's name for the built-in, whatever files there are.
func Find(ctx context.Context, name string) (Source, error) {
	if registry.IsReference(name) {
		ref, err := registry.Parse(name)
		if err != nil {
			return Source{}, fmt.Errorf("%s %w", name, err)
		}
		artifact, err := registry.Pull(ctx, ref)
		return Source{Name: ref.String(), Runtime: Wasm, pulled: string(artifact.Wasm)}, err
	}
	if slices.Contains(policies.Names(), strings.ToLower(name)) {
		return Source{Name: strings.ToLower(name), Runtime: Builtin}, nil
	}
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(name, "./"):
		return Source{}, errors.New(yamldoc.Unknown("there is no file and no built-in", name, policies.Names()))
	case err != nil:
		return Source{Name: name, Runtime: Wasm}, nil //nolint:nilerr // opening it gives a better error
	case info.IsDir():
		return Source{}, fmt.Errorf("%s is a folder; make its module with `csiward policy build %[1]s -o policy.wasm`, and name that file", name)
	case slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(name))):
		return Source{}, fmt.Errorf("%s is not a module; name the module first: a .wasm file, a program or a built-in", name)
	case info.Mode().IsRegular() && isProgram(name):
		return Source{Name: name, Runtime: Exec}, nil
	default:
		return Source{Name: name, Runtime: Wasm}, nil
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

// Open loads the module as the broker would. Compiled Wasm is kept in the
// user's cache directory, if there is one.
func (s Source) Open(ctx context.Context, o plugins.Options) (plugins.Module, error) {
	o.Config = o.Config.CloneVT()
	o.Config.Methods = method.Names()
	switch s.Runtime {
	case Builtin:
		return plugins.OpenBuiltin(policies.New(s.Name), o)
	case Exec:
		path, err := filepath.Abs(s.Name) // a bare name must not be looked up on PATH
		if err != nil {
			return nil, err
		}
		return plugins.OpenExec(ctx, path, o)
	default:
		o.CacheDir, o.Wasm = CacheDir(), s.pulled
		return plugins.OpenWasm(ctx, s.Name, o)
	}
}

// CacheDir is where compiled Wasm is kept, or "" if the user has no cache directory.
func CacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "csiward")
}
