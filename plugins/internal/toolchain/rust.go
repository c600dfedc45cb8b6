package toolchain

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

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
