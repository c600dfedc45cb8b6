// Package toolchain builds a policy's source into a module.
package toolchain

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Build is plugins.Build.
func Build(ctx context.Context, dir, output string, program bool) error {
	zipped := strings.EqualFold(filepath.Ext(output), ".gz")
	if info, err := os.Stat(output); output == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("the output %q is not a file name; give one such as policy.wasm", output)
	}
	if program && zipped {
		return errors.New("a go-plugin program cannot be gzipped; drop .gz from the output's name")
	}
	module, err := compile(ctx, dir, program)
	if err == nil && zipped {
		module, err = zip(module)
	}
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if program {
		mode = 0o755
	}
	if err := replace(output, module, mode); err != nil {
		return fmt.Errorf("cannot write %s: %w; name a file in a folder that you can write to", output, err)
	}
	return nil
}

func compile(ctx context.Context, dir string, program bool) ([]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; name the policy's folder, or make one with `csiward policy new`", err)
	}
	rust := exists(filepath.Join(dir, "Cargo.toml"))
	switch {
	case rust && program:
		return nil, errors.New("a Rust policy builds only as Wasm; drop --exec")
	case rust:
		return compileRust(ctx, dir)
	case slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == ".go" }):
		return compileGo(ctx, dir, program)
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

func zip(data []byte) ([]byte, error) {
	var zipped bytes.Buffer
	w, err := gzip.NewWriterLevel(&zipped, gzip.BestCompression)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(data)
	err = errors.Join(err, w.Close())
	return zipped.Bytes(), err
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
