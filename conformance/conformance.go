// Package conformance shows, with real processes and mounts, what driver faults do and how the broker cures them.
//
// It serves the csiward and faultdriver commands, and is not a Go API: only plugins/policy and plugins/module are.
package conformance

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/csiward/csiward/conformance/internal/call"
	"github.com/csiward/csiward/conformance/internal/demo"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// Demo is `csiward demo`, given the arguments after that word, unparsed. It runs the current
// executable again as `demo`, `serve` and `status`, so only the csiward command can call it.
// It returns an error if mounts are impossible, or if a fault does not show or is not cured.
func Demo(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding the csiward binary: %w", err)
	}
	return demo.Main(ctx, harness.Programs{Csiward: self, Self: []string{self, "demo"}}, args, stdout, stderr)
}

// FaultDriver runs an instance of the fault driver from its command line. When ctx ends,
// or SIGTERM or SIGINT arrives, it finishes its running calls and returns nil.
func FaultDriver(ctx context.Context, args []string, stderr io.Writer) error {
	return driver.Main(ctx, args, stderr)
}

// Call is `faultdriver call`, given the arguments after that word. It makes one CSI call and prints
// the reply. It returns an error if the call does not end in OK.
func Call(ctx context.Context, args []string, stdout io.Writer) error {
	return call.Main(ctx, args, stdout)
}
