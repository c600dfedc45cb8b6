// Command faultdriver is a CSI driver with real mounts that misbehaves on cue.
// As `faultdriver call` it is the other side, and makes one CSI call.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/csiward/csiward/conformance"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "faultdriver:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) > 0 && args[0] == "call" {
		return conformance.Call(ctx, args[1:], os.Stdout)
	}
	return conformance.FaultDriver(ctx, args, os.Stderr)
}
