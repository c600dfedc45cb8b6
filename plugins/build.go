package plugins

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// BuildOptions say what [Build] makes.
type BuildOptions struct {
	// Output is the file to write. A Wasm module is gzipped if it ends in .gz.
	Output string
	// Exec makes a go-plugin program, for GOOS and GOARCH if they are set,
	// rather than a Wasm module. It needs Go source.
	Exec bool
}

// Build compiles the Go or Rust policy in dir with the toolchain on PATH. An
// error has the compiler's messages, and leaves the output file as it was.
func Build(ctx context.Context, dir string, o BuildOptions) error {
	zipped := strings.EqualFold(filepath.Ext(o.Output), ".gz")
	if info, err := os.Stat(o.Output); o.Output == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("the output %q is not a file name; give one such as policy.wasm", o.Output)
	}
	if o.Exec && zipped {
		return errors.New("a go-plugin program cannot be gzipped; drop .gz from the output's name")
	}
	module, err := compile(ctx, dir, o.Exec)
	if err != nil {
		return err
	}
	if zipped {
		module = zip(module)
	}
	mode := fs.FileMode(0o644)
	if o.Exec {
		mode = 0o755
	}
	if err := replace(o.Output, module, mode); err != nil {
		return fmt.Errorf("cannot write %s: %w; name a file in a folder that you can write to", o.Output, err)
	}
	return nil
}

func compile(ctx context.Context, dir string, asProgram bool) ([]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; name the policy's folder, or make one with `csiward policy new`", err)
	}
	rust := exists(filepath.Join(dir, "Cargo.toml"))
	switch {
	case rust && asProgram:
		return nil, errors.New("a Rust policy builds only as Wasm; drop --exec")
	case rust:
		return compileRust(ctx, dir)
	case slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == ".go" }):
		return compileGo(ctx, dir, asProgram)
	default:
		return nil, fmt.Errorf("%s holds no .go file and no Cargo.toml; name the policy's folder, or make one with `csiward policy new`", dir)
	}
}

// run returns a command's stdout. Its stderr goes into the error.
func run(ctx context.Context, dir string, env []string, name string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s in %s: %w\n%s", name, args[0], dir, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return bytes.TrimSpace(stdout), nil
}

// zip ignores errors: the level is valid, and a buffer takes every write.
func zip(data []byte) []byte {
	var zipped bytes.Buffer
	w, _ := gzip.NewWriterLevel(&zipped, gzip.BestCompression)
	_, _ = w.Write(data)
	_ = w.Close()
	return zipped.Bytes()
}

// replace swaps the file in whole, since a broker may be running or watching it.
func replace(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // under the user's umask
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".csiward-build-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }()
	_, err = f.Write(data)
	if err := errors.Join(err, f.Chmod(mode), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func compileGo(ctx context.Context, dir string, asProgram bool) ([]byte, error) {
	if _, err := exec.LookPath("go"); err != nil {
		return nil, errors.New("the Go toolchain is missing: no `go` on PATH; install Go 1.26 or later from https://go.dev/dl/")
	}
	env, mode := []string{"CGO_ENABLED=0"}, "exe"
	if !asProgram {
		env, mode = append(env, "GOOS=wasip1", "GOARCH=wasm"), "c-shared"
	}
	if exists(filepath.Join(dir, "sdk", "go.mod")) {
		env = append(env, "GOWORK=off") // a scaffolded folder stands alone, also below someone's go.work
	}
	name, err := run(ctx, dir, env, "go", "list", "-find", "-buildvcs=false", "-f={{.Name}}", ".")
	if err != nil {
		return nil, err
	}
	if string(name) != "main" {
		return nil, fmt.Errorf("%s holds package %s; a module is a package main whose init calls module.Register and whose main calls module.Serve", dir, name)
	}
	scratch, err := os.MkdirTemp("", "csiward-build-*")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	// Stripping keeps the line table, so a panic still names its source line.
	file := filepath.Join(scratch, "module")
	if _, err := run(ctx, dir, env, "go", "build", "-buildmode="+mode, "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", file, "."); err != nil {
		return nil, err
	}
	return os.ReadFile(file)
}

const (
	rustTarget = "wasm32-unknown-unknown"
	getTarget  = "run `rustup target add " + rustTarget + "`, or install conda-forge's rust and rust-std-" + rustTarget
)

func compileRust(ctx context.Context, dir string) ([]byte, error) {
	if _, err := exec.LookPath("cargo"); err != nil {
		return nil, errors.New("the Rust toolchain is missing: no `cargo` on PATH; install it from https://rustup.rs and " + getTarget)
	}
	// If rustc cannot say, cargo will.
	if libs, err := run(ctx, dir, nil, "rustc", "--print", "target-libdir", "--target", rustTarget); err == nil && !exists(string(libs)) {
		return nil, errors.New("the Rust toolchain lacks the target " + rustTarget + "; " + getTarget)
	}
	messages, err := run(ctx, dir, nil, "cargo", "build", "--quiet", "--release", "--target", rustTarget, "--message-format=json-render-diagnostics")
	if err != nil {
		return nil, err
	}
	file := lastWasm(messages)
	if file == "" {
		return nil, fmt.Errorf("cargo made no Wasm module; set crate-type = [\"cdylib\"] under [lib] in %s", filepath.Join(dir, "Cargo.toml"))
	}
	return os.ReadFile(file)
}

// lastWasm asks cargo's messages, because its config can move the target
// folder. The crate itself is built after its dependencies.
func lastWasm(messages []byte) string {
	var last string
	for line := range bytes.Lines(messages) {
		var artifact struct {
			Filenames []string `json:"filenames"`
		}
		if json.Unmarshal(line, &artifact) != nil {
			continue
		}
		for _, name := range artifact.Filenames {
			if filepath.Ext(name) == ".wasm" {
				last = name
			}
		}
	}
	return last
}
