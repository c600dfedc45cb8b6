// Command bench times the broker beside a direct call, nginx and HAProxy, and says which
// targets it meets. `make bench` builds what it needs. A missed target is no error.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/csiward/csiward/conformance/internal/command"
)

type options struct {
	csiward, goModule, rustModule string
	profiles                      string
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
	volumes, mounts, attachments int
	// crowd is the same for the pods on a node.
	crowd int
	// publishes and pods are how many start at once: among changing mounts, and within a memory limit.
	publishes, pods int
	soakCalls       int
	// watchRound is health's every.
	watchRound time.Duration
}

func main() {
	command.Command[options]{Name: "bench", Role: serverRole, Play: playServer, Parse: parse, Work: measure}.Main()
}

// serverRole is the idle driver on a socket, or with a second socket a relay to that one.
const serverRole = "server"

func playServer(ctx context.Context, sockets []string) error {
	switch len(sockets) {
	case 1:
		return serveIdle(ctx, sockets[0])
	case 2:
		return serveRelay(ctx, sockets[0], sockets[1])
	default:
		return errors.New("a server needs one socket or two")
	}
}

func parse(args []string, stdout io.Writer) (options, error) {
	o := options{size: size{calls: 100, volumes: 1000, mounts: 500, attachments: 1500, crowd: 110, publishes: 100, pods: 250, soakCalls: 1_000_000, watchRound: 10 * time.Second}}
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
	flags.StringVar(&o.profiles, "profiles", "", "a `directory` for the brokers' CPU and heap profiles; make bench PROFILE=DIR sets it")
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

// measure needs dir to be a shared mount in a namespace of this process's own.
func measure(ctx context.Context, opts options, dir string, stdout io.Writer) error {
	b := &bench{options: opts, dir: dir, report: report{stdout}}
	defer b.close()
	if err := b.askForProfiles(); err != nil {
		return err
	}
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
