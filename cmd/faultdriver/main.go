// Command faultdriver is a CSI driver with real mounts that misbehaves on cue.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/csiward/csiward/conformance"
)

func main() {
	if err := conformance.FaultDriver(context.Background(), os.Args[1:], os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "faultdriver:", err)
		os.Exit(1)
	}
}
