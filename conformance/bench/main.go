// Command bench times the broker beside a direct call, nginx and HAProxy, and says which
// targets it meets. `make bench` builds what it needs. A missed target is no error.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/namespace"
)

// errReported ends the program after a child of it has said what went wrong.
var errReported = errors.New("already reported")

type options struct {
	csiward, goModule, rustModule string
	baselines, peers, only        []string
	soak                          bool
	size
}

// size is how much work a run does.
type size struct {
	rounds int
	// calls is the length of one route's turn in a round.
	calls int
	// volumes and mounts are the smaller of the two counts that are compared.
	volumes, mounts int
	soakCalls       int
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout, os.Stderr); err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, "bench:", err)
		}
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	switch role, rest := harness.RoleOf(args); {
	case role == idleRole && len(rest) == 1:
		return serveIdle(ctx, rest[0])
	case role != "":
		return harness.RunRole(ctx, role, rest, stdout, stderr)
	}
	opts, err := parse(args, stdout)
	if errors.Is(err, pflag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if !namespace.Inside() {
		err := namespace.Run(ctx, append([]string{self}, args...), stdout, stderr)
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
			return errReported
		}
		return err
	}
	dir, err := namespace.Enter()
	if err != nil {
		return err
	}
	return measure(ctx, opts, dir, stdout)
}

func parse(args []string, stdout io.Writer) (options, error) {
	o := options{size: size{calls: 100, volumes: 1000, mounts: 500, soakCalls: 1_000_000}}
	var names []string
	for _, p := range parts() {
		names = append(names, p.name)
	}
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.SetOutput(stdout)
	flags.StringVar(&o.csiward, "csiward", "", "the `binary` to time (required)")
	flags.StringSliceVar(&o.baselines, "baseline", nil, "other `binaries` of csiward, timed as further routes")
	flags.StringSliceVar(&o.peers, "peers", []string{nginx, haproxy}, "the `proxies` to compare with, from PATH")
	flags.StringVar(&o.goModule, "go-module", "", "the mount-flags example, as a Wasm `file` built from Go")
	flags.StringVar(&o.rustModule, "rust-module", "", "the same `file` built from Rust")
	flags.StringSliceVar(&o.only, "only", names, "the `parts` to run")
	flags.IntVar(&o.rounds, "rounds", 31, "how many turns each route gets")
	flags.BoolVar(&o.soak, "soak", false, "also watch memory over a million calls")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case o.csiward == "" || flags.NArg() > 0:
		return o, errors.New("give --csiward and no arguments, or run `make bench`")
	case o.rounds < 1:
		return o, fmt.Errorf("--rounds is %d; give 1 or more", o.rounds)
	}
	for _, name := range o.only {
		if !slices.Contains(names, name) {
			return o, fmt.Errorf("--only has %q; choose from %s", name, strings.Join(names, ", "))
		}
	}
	return o, nil
}

type part struct {
	name string
	run  func(*bench, context.Context) error
}

func parts() []part {
	return []part{
		{"republish", (*bench).timeRepublish}, {"kept", (*bench).timeKept}, {"crowd", (*bench).timeCrowd},
		{"wasm", (*bench).timeDecisions}, {"commits", (*bench).countCommits},
		{"volumes", (*bench).scaleVolumes}, {"mounts", (*bench).scaleMounts}, {"memory", (*bench).weigh},
	}
}

// measure needs dir to be a shared mount in a namespace of this process's own.
func measure(ctx context.Context, opts options, dir string, stdout io.Writer) error {
	b := &bench{options: opts, dir: dir, report: report{stdout}}
	defer b.close()
	if err := b.start(ctx); err != nil {
		return err
	}
	b.machine()
	for _, p := range parts() {
		if !slices.Contains(opts.only, p.name) {
			continue
		}
		if err := p.run(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}
