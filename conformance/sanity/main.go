// Command sanity runs csi-sanity against a driver, directly and through the broker,
// and exits 1 if any spec ends differently.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/csiward/csiward/conformance/internal/command"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/must"
)

const usage = `Usage: go run ./conformance/sanity [--driver ADDR] [flags]

Runs csi-sanity directly and through the broker, and compares the results spec
by spec. It creates, mounts and deletes real volumes. Exits 1 on a difference.

`

type options struct {
	driver, csiward string
	policies        []string
	seesMounts      bool
	suite           suiteOptions
}

func main() { comparison().Main() }

func comparison() command.Command[options] {
	return command.Command[options]{
		Name: "sanity", Role: suiteRole, Play: playSuite, Parse: parse, Work: compare,
		// The mounts of a driver of the user's must be visible.
		Outside: func(o options) bool { return o.driver != "" },
	}
}

func parse(args []string, stdout io.Writer) (options, error) {
	var o options
	flags := pflag.NewFlagSet("sanity", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SortFlags = false
	flags.StringVar(&o.driver, "driver", "", "the `address` of the driver's socket (default: the fault driver)")
	flags.StringSliceVar(&o.policies, "policies", []string{"retry", "rollback"}, "built-in policies, at their defaults")
	flags.StringVar(&o.csiward, "csiward", "", "the csiward `binary` (default: build it)")
	flags.BoolVar(&o.seesMounts, "sees-mounts", true, "the driver's mounts are visible here, at the same paths")
	flags.StringVar(&o.suite.MountDir, "mount-dir", "", "a `directory` that the driver sees too, for its mounts (default: the temporary one)")
	flags.StringVar(&o.suite.Secrets, "secrets", "", "csi-sanity's secrets `file`")
	flags.StringVar(&o.suite.Parameters, "parameters", "", "a YAML `file` of volume parameters")
	flags.StringVar(&o.suite.MutableParameters, "mutable-parameters", "", "a YAML `file` of mutable volume parameters")
	flags.StringVar(&o.suite.SnapshotParameters, "snapshot-parameters", "", "a YAML `file` of snapshot parameters")
	flags.Int64Var(&o.suite.VolumeSize, "volume-size", 10<<30, "the size of test volumes, in `bytes`")
	flags.BoolVar(&o.suite.Block, "block", false, "test raw block volumes")
	err := flags.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Fprint(stdout, usage, flags.FlagUsages())
		return o, err
	case err != nil:
		return o, fmt.Errorf("%w: see --help", err)
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: give the driver's address with --driver", flags.Arg(0))
	case o.suite.VolumeSize <= 0:
		return o, errors.New("--volume-size must be positive")
	}
	files := []string{o.suite.MountDir, o.suite.Secrets, o.suite.Parameters, o.suite.MutableParameters, o.suite.SnapshotParameters}
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return file == "" }) {
		if _, err := os.Stat(file); err != nil {
			return o, err
		}
	}
	return o, nil
}

// startLimit ends the wait for a front that opens only once the driver has answered.
const startLimit = 2 * time.Minute

func compare(ctx context.Context, opts options, dir string, stdout io.Writer) {
	programs := harness.Programs{Csiward: opts.csiward, Self: []string{must.Get(os.Executable())}}
	socket := driver.SocketPath(opts.driver)
	if socket != "" {
		err := harness.Reach(ctx, socket)
		must.Be(err == nil, "--driver must be the Unix socket of a running driver: %w", err)
	}
	if programs.Csiward == "" {
		built, err := harness.Build(ctx, dir)
		must.Be(err == nil, "%w(outside the repository, give --csiward)", err)
		programs.Csiward = built
	}
	rig := must.Get(harness.New(programs, dir))
	defer rig.Close()
	if socket == "" {
		socket, opts.suite.MountDir = must.Get(rig.StartDriver(ctx, harness.DriverSpec{})).Socket, rig.Path("kubelet")
	}
	broker := startBroker(ctx, rig, socket, opts)
	direct := runSuite(ctx, rig, programs, socket, opts.suite)
	brokered := runSuite(ctx, rig, programs, broker.Socket, opts.suite)
	must.Do(report(stdout, opts.policies, direct, brokered))
}

func startBroker(ctx context.Context, rig *harness.Rig, socket string, opts options) *harness.Broker {
	spec := harness.BrokerSpec{Instances: []string{socket}, Blind: !opts.seesMounts}
	for _, name := range opts.policies {
		spec.Policies = append(spec.Policies, fmt.Sprintf("{use: %q}", strings.TrimSpace(name)))
	}
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	broker, err := rig.StartBroker(ctx, spec)
	if broker != nil && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the driver did not answer the broker within %v; the broker logged:\n%s", startLimit, broker.Output())
	}
	must.Do(err)
	// A broker may serve without the policies of a bad config, and the comparison would then prove nothing.
	must.Do(broker.Validate(ctx))
	return broker
}

func report(w io.Writer, policies []string, direct, brokered results) error {
	text := fmt.Appendf(nil, "policies:        %s\ndirectly:        %s\nthrough csiward: %s\n", strings.Join(policies, ", "), direct.counts(), brokered.counts())
	all := maps.Clone(direct)
	maps.Copy(all, brokered)
	differences := 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch before, after := direct[name], brokered[name]; {
		case before.State != after.State:
			differences++
			text = fmt.Appendf(text, "\nDIFFERS: %s\n  directly:        %s\n  through csiward: %s\n", name, before, after)
		case before.State == "failed":
			text = fmt.Appendf(text, "\nfails both ways: %s\n  %s\n", name, before)
		}
	}
	text = fmt.Appendf(text, "\n%d of %d specs differ\n", differences, len(all))
	if _, err := w.Write(text); err != nil {
		return err
	}
	switch {
	case differences > 0:
		return errors.New("csi-sanity's results differ through the broker")
	case direct.count("passed") == 0:
		return errors.New("no spec passed directly, so the comparison shows nothing: check the driver and --mount-dir")
	}
	return nil
}

func (s spec) String() string {
	if s.Message == "" {
		return s.State
	}
	return fmt.Sprintf("%s: %.400q", s.State, strings.Join(strings.Fields(s.Message), " "))
}

func (r results) count(state string) (n int) {
	for _, s := range r {
		if s.State == state {
			n++
		}
	}
	return n
}

func (r results) counts() string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped", r.count("passed"), r.count("failed"), r.count("skipped")+r.count("pending"))
}
