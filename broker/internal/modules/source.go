package modules

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/config/filewatch"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/lru"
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
	// Pulled is the module behind a reference.
	Pulled string
}

// Open loads and configures the module. The broker, its commands and the cases all load by it.
func (s Source) Open(ctx context.Context, o plugins.Options) (plugins.Module, error) {
	o.Config = o.Config.CloneVT()
	o.Config.Methods, o.Wasm = method.Names(), s.Pulled
	switch s.Runtime {
	case Builtin:
		builtin := policies.New(s.Name)
		if builtin == nil {
			return nil, fmt.Errorf("there is no built-in %q", s.Name)
		}
		return plugins.OpenBuiltin(builtin, o)
	case Exec:
		path, err := filepath.Abs(s.Name) // a bare name must not be looked up on PATH
		if err != nil {
			return nil, err
		}
		return plugins.OpenExec(ctx, path, o)
	default:
		return plugins.OpenWasm(ctx, s.Name, o)
	}
}

// Measure returns the size and the SHA-256 of the module's file.
func (s Source) Measure() (size int64, digest string, err error) {
	f := io.NopCloser(strings.NewReader(s.Pulled))
	if s.Pulled == "" {
		if f, err = os.Open(s.Name); err != nil {
			return 0, "", err
		}
	}
	defer f.Close() //nolint:errcheck // read only
	sum := sha256.New()
	if size, err = io.Copy(sum, f); err != nil {
		return 0, "", err
	}
	return size, hex.EncodeToString(sum.Sum(nil)), nil
}

const (
	// maxModule is far above any real module; the runtimes have their own limits.
	maxModule  = 1 << 30
	maxDigests = 256
)

// digests caches the hashes of files, so that a reload hashes only those that changed.
type digests struct {
	mu    sync.Mutex
	known lru.Map[filewatch.Stamp, string]
}

// of returns the SHA-256 of a file. It is empty for one that cannot be read,
// and then the runtime's error says why.
func (d *digests) of(path string) string {
	stamp := filewatch.StampOf(path)
	d.mu.Lock()
	digest, _ := d.known.Get(stamp)
	d.mu.Unlock()
	if digest != "" {
		return digest
	}
	// File times are coarse: a young file can change again under the same stamp.
	old := stamp.Age() > time.Second
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() <= maxModule {
		_, digest, _ = Source{Name: path}.Measure()
	}
	if old && stamp == filewatch.StampOf(path) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.known.Put(stamp, digest, 0)
	}
	return digest
}
