package plugins

import (
	"context"
	"embed"

	"github.com/csiward/csiward/plugins/internal/scaffold"
	"github.com/csiward/csiward/plugins/internal/toolchain"
)

// sources holds the templates and both SDKs, so that an installed binary can
// scaffold a policy that builds without fetching this module.
//
//go:embed all:templates abi/policy.proto policy/*.go module/*.go internal/panics/*.go internal/rpc/*.go
//go:embed rust/Cargo.toml rust/Cargo.lock rust/src
var sources embed.FS

// Scaffold writes a small working policy in lang, "go" or "rust", into dir,
// with a README, cases.yaml and a copy of the SDK. The policy is named after
// dir. It overwrites nothing: if one of its files exists, it writes none.
func Scaffold(dir, lang string) error { return scaffold.Write(sources, dir, lang) }

// BuildOptions say what [Build] makes.
type BuildOptions struct {
	// Output is the file to write. A Wasm module is gzipped if it ends in .gz.
	Output string
	// Exec makes a go-plugin program, for GOOS and GOARCH if they are set,
	// rather than a Wasm module. It needs Go source.
	Exec bool
}

// Build compiles the Go or Rust policy in dir with the toolchain on PATH. An
// error holds the compiler's messages, and leaves the output file as it was.
func Build(ctx context.Context, dir string, o BuildOptions) error {
	return toolchain.Build(ctx, dir, o.Output, o.Exec)
}
