// Command bench times the broker beside a direct call, nginx and HAProxy, and says which
// targets it meets. `make bench` builds what it needs. A missed target is no error.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/csiward/csiward/conformance/internal/cgroup"
	"github.com/csiward/csiward/conformance/internal/command"
	"github.com/csiward/csiward/conformance/internal/must"
	"github.com/csiward/csiward/internal/slice"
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
	// calls is the length of one route's sample in a round.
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

func parse(args []string, stdout io.Writer) (o options, err error) {
	o = options{size: size{calls: 100, volumes: 1000, mounts: 500, attachments: 1500, crowd: 110, publishes: 100, pods: 250, soakCalls: 1_000_000, watchRound: 8 * time.Second}}
	names := slice.Map(parts(), func(p part) string { return p.name })
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.SetOutput(stdout)
	flags.StringVar(&o.csiward, "csiward", "", "the `binary` to time (required)")
	flags.StringSliceVar(&o.baselines, "baseline", nil, "other `binaries` of csiward, timed as further routes")
	flags.StringSliceVar(&o.peers, "peers", []string{nginx, haproxy}, "the `proxies` to compare with, from PATH")
	flags.StringVar(&o.goModule, "go-module", "", "the mount-flags example, as a Wasm `file` built from Go")
	flags.StringVar(&o.rustModule, "rust-module", "", "the same `file` built from Rust")
	flags.StringSliceVar(&o.only, "only", names, "the `parts` to run")
	flags.StringVar(&o.profiles, "profiles", "", "a `directory` for the brokers' CPU and heap profiles; make bench PROFILE=DIR sets it")
	flags.IntVar(&o.rounds, "rounds", 31, "how many times each route is timed")
	flags.BoolVar(&o.soak, "soak", false, "also watch memory over a million calls")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case o.csiward == "" || flags.NArg() > 0:
		return o, errors.New("give --csiward and no arguments, or run `make bench`")
	case o.rounds < 1:
		return o, fmt.Errorf("--rounds is %d; give 1 or more", o.rounds)
	}
	if o.goModule != "" {
		if o.goModule, err = filepath.Abs(o.goModule); err != nil { // a broker's config names it
			return o, err
		}
	}
	for _, name := range o.only {
		if !slices.Contains(names, name) {
			return o, fmt.Errorf("--only has %q; choose from %s", name, strings.Join(names, ", "))
		}
	}
	return o, nil
}

// measure needs dir to be a shared mount in a namespace of this process's own.
func measure(ctx context.Context, opts options, dir string, stdout io.Writer) {
	b := &bench{ctx: ctx, options: opts, dir: dir, report: report{stdout}}
	defer b.closeFrom(0)
	if b.profiles != "" {
		// Only a broker that is built with testdata/profiler.go reads this.
		must.Do(cmp.Or(os.MkdirAll(b.profiles, 0o750), os.Setenv("CSIWARD_BENCH_PROFILES", b.profiles)))
	}
	b.start()
	b.machine()
	for _, p := range parts() {
		if slices.Contains(opts.only, p.name) {
			err := b.attempt(func() { p.run(b) }, cgroup.ErrImpossible)
			must.Be(err == nil, "%s: %w", p.name, err)
		}
	}
}

// attempt runs a measurement, and then ends what that has started. One that fails for what the machine lacks is not measured.
func (b *bench) attempt(measurement func(), lack error) error {
	defer b.closeFrom(len(b.cleanups))
	err := must.Run(measurement)
	if errors.Is(err, lack) {
		b.unmeasured("csiward", err.Error())
		return nil
	}
	return err
}

// part is a row of the report, or a few that share their set-up. --only chooses by name.
type part struct {
	name string
	run  func(*bench)
}

// parts is in the order of the report. What a part starts ends with it.
func parts() []part {
	return []part{
		{"republish", (*bench).timeRepublish},
		{"kept", (*bench).timeKept},
		{"crowd", (*bench).timeConcurrent},
		{"wasm", (*bench).timeDecisions},
		{"start", (*bench).timeFirstCall},
		{"rules", (*bench).measureRules},
		{"commits", (*bench).countCommits},
		{"volumes", (*bench).scaleVolumes},
		{"journal", (*bench).restartLargeJournal},
		{"mounts", (*bench).scaleMounts},
		{"churn", (*bench).publishAmongChanges},
		{"shared", (*bench).growPods},
		{"setup", (*bench).growVolumes},
		{"listing", (*bench).scaleListing},
		{"memory", (*bench).measureMemory},
		{"probes", (*bench).probeWithinLimit},
		{"watch", (*bench).measureWatch},
		{"adopt", (*bench).measureAdoption},
	}
}

type report struct{ out io.Writer }

func (r report) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }

func (r report) machine() {
	load, _ := os.ReadFile("/proc/loadavg") // without it the line is only shorter
	lastMinute, _, _ := strings.Cut(string(load), " ")
	r.printf("%d CPUs, %s, load average %s\n", runtime.NumCPU(), runtime.Version(), lastMinute)
}

func (r report) heading(text string) { r.printf("\n%s\n", text) }

// timings shows each time, its ratio to the first, and the CPU time of the route's own process.
func (r report) timings(timings []timing) {
	for _, t := range timings {
		r.printf("  %-34s %8.1f µs %6.2f", t.name, float64(t.took)/float64(time.Microsecond), t.over(timings[0]))
		if t.cpu > 0 {
			r.printf("    CPU %8.1f µs", float64(t.cpu)/float64(time.Microsecond))
		}
		r.printf("\n")
	}
}

func (r report) figure(what string, value float64) { r.printf("  %-34s %8.2f\n", what, value) }

func (r report) target(what string, value, limit float64) {
	verdict := "MISSED"
	if value <= limit {
		verdict = "met"
	}
	r.printf("  %-34s %8.2f    at most %g: %s\n", what, value, limit, verdict)
}

func (r report) unmeasured(what, why string) { r.printf("  %-34s NOT MEASURED: %s\n", what, why) }
