// Package deploy adds csiward to the Kubernetes manifests of a CSI driver.
package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	"github.com/csiward/csiward/deploy/internal/inject"
)

const maxInput = 16 << 20

// Options say what to inject. On a workload that has the sidecar, only what is
// set here changes, and callers that pass the broker by are pointed at it again.
type Options struct {
	// NodeConfig and ControllerConfig are files of policies, for workloads with
	// a registrar and without. By default both observe the driver's profile.
	NodeConfig, ControllerConfig string
	// Image defaults to csiward with Version as its tag.
	Image, Version string
	// HTTPPort serves the metrics, and 0 turns them off. It defaults to 9810,
	// and to 0 on the host's network.
	HTTPPort *int
	// Namespace is that of workloads which name none. It is not written into them.
	Namespace string
	// PullSecret names a Secret with the credentials for modules in registries.
	PullSecret string
	// DriverContainers name the driver's container, in the workloads that have one of them.
	DriverContainers []string
	// Strict makes it an error if a driver's workload is left unchanged, or none is found.
	Strict bool
	// Remove takes the sidecar out.
	Remove bool
}

// Inject reads up to 16 MiB of YAML or JSON, and returns it with the sidecar in
// every workload that it is sure of. The notes say what it did and left, and are
// safe to print. It runs the configs' Wasm modules, to check their settings.
func Inject(ctx context.Context, in io.Reader, o Options) (manifests []byte, notes []string, err error) {
	data, err := io.ReadAll(io.LimitReader(in, maxInput+1))
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the manifests: %w", err)
	}
	if len(data) > maxInput {
		return nil, nil, fmt.Errorf("the input is over %d MiB; give only the driver's manifests", maxInput>>20)
	}
	manifests, notes, err = inject.Run(ctx, data, inject.Options{
		NodeConfig: o.NodeConfig, ControllerConfig: o.ControllerConfig, Image: o.Image, DefaultImage: defaultImage(o.Version),
		HTTPPort: o.HTTPPort, Namespace: o.Namespace, PullSecret: o.PullSecret, Remove: o.Remove,
		DriverContainers: o.DriverContainers, Strict: o.Strict,
	})
	if err != nil {
		return nil, nil, errors.New(printable(err.Error()))
	}
	for i, note := range notes {
		notes[i] = printable(note)
	}
	return manifests, notes, nil
}

var notInTag = regexp.MustCompile(`[^\w.-]`)

func defaultImage(version string) string {
	if version == "" || version == "(devel)" {
		version = "dev"
	}
	return "csiward:" + notInTag.ReplaceAllString(version, "-")
}

func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if c != '\n' && !unicode.IsPrint(c) {
			return unicode.ReplacementChar
		}
		return c
	}, text)
}
