package toolchain

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func compileGo(ctx context.Context, dir string, program bool) ([]byte, error) {
	if _, err := exec.LookPath("go"); err != nil {
		return nil, errors.New("the Go toolchain is missing: no `go` on PATH; install Go 1.26 or later from https://go.dev/dl/")
	}
	env, mode := []string{"CGO_ENABLED=0"}, "exe"
	if !program {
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
