// Package broker runs csiward, and talks to one that is running.
//
// A program that calls [Serve] must call [Probe] first thing in main.
package broker

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/broker/internal/ops/telemetry"
	"github.com/csiward/csiward/broker/internal/serve"
)

// Config names a configuration: a file, flags, or both. The flags fill in what
// a file with at most one driver leaves out.
type Config struct {
	// File is --config.
	File string
	// Endpoint is where the broker listens, and CSIAddress what it dials.
	Endpoint, CSIAddress string
	// Policies are built-ins, with their default settings.
	Policies     []string
	SeesMounts   bool
	StateDir     string
	HTTPEndpoint string
	// Profile is auto, or the name of a profile or of its driver.
	Profile string
}

func (c Config) inputs() serve.Inputs {
	return serve.Inputs{File: c.File, Flags: config.Flags{
		Endpoint: c.Endpoint, CSIAddress: c.CSIAddress, Profile: c.Profile, Policies: c.Policies,
		SeesMounts: c.SeesMounts, StateDir: c.StateDir, HTTPEndpoint: c.HTTPEndpoint,
	}}
}

// Options say how to serve.
type Options struct {
	Config
	// NodeName decides enforceOn. Without it, such policies only observe.
	NodeName string
	// MetricsPath defaults to /metrics.
	MetricsPath string
	// Linger keeps the broker serving after its context has ended, until the
	// instances that it knew then have gone.
	Linger bool
	// ShutdownTimeout is how long running calls get to finish. It defaults to
	// 25s, within the 30s that Kubernetes gives a pod.
	ShutdownTimeout time.Duration
	// Reload, if set, has the file read again. It is meant for SIGHUP: changes
	// to the file are noticed without it.
	Reload <-chan os.Signal
	// SetThreads lets Serve set the process's GOMAXPROCS to suit the policies.
	SetThreads bool
	// Version is shown in status and in the metrics.
	Version string
	// Log defaults to none.
	Log *slog.Logger
}

// Serve runs the broker until ctx ends, and then finishes the running calls.
// It returns an error only if it has nothing that it could serve.
func Serve(ctx context.Context, o Options) error {
	return serve.Run(ctx, serve.Options{
		Inputs: o.inputs(), NodeName: o.NodeName, Version: o.Version, Linger: o.Linger, Reload: o.Reload, SetThreads: o.SetThreads,
		MetricsPath:     cmp.Or(o.MetricsPath, "/metrics"),
		ShutdownTimeout: cmp.Or(o.ShutdownTimeout, 25*time.Second),
		Log:             cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
	})
}

// Probe does the work of the child process that the broker starts, from its own
// executable, to look at a mount that may hang. It exits if this process is
// such a child, and otherwise returns at once.
func Probe() { prober.Main() }

// NewLogger returns the broker's log, as text or JSON lines. Verbosity is the
// -v of the CSI sidecars: 2 adds the calls that change state or fail, and 5
// every call and attempt.
func NewLogger(w io.Writer, verbosity int, json bool) *slog.Logger {
	return telemetry.NewLogger(w, verbosity, json)
}

// Validate checks the configuration and loads each module with its settings,
// which runs them. It writes no state. Modules log to log.
func Validate(ctx context.Context, c Config, log *slog.Logger) (r Report, valid bool) {
	v := serve.Validate(ctx, c.inputs(), cmp.Or(log, slog.New(slog.DiscardHandler)))
	return Report{v}, v.Valid
}

// Schema returns the JSON Schema of the config file.
func Schema() ([]byte, error) {
	manifests, err := modules.Manifests()
	if err != nil {
		return nil, err
	}
	return config.Schema(manifests)
}
