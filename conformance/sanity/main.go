// Command sanity runs csi-sanity against a driver, directly and through the broker,
// and exits 1 if any spec ends differently.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"github.com/csiward/csiward/conformance/internal/command"
)

const usage = `Usage: go run ./conformance/sanity [--driver ADDR] [flags]

Runs csi-sanity directly and through the broker, and compares the results spec
by spec. It creates, mounts and deletes real volumes. Exits 1 on a difference.

`

type options struct {
	driver, csiward, mountDir string
	policies                  []string
	seesMounts                bool
	suite                     suiteOptions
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
	flags.StringVar(&o.mountDir, "mount-dir", "", "a `directory` that the driver sees too, for its mounts (default: the temporary one)")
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
	files := []string{o.mountDir, o.suite.Secrets, o.suite.Parameters, o.suite.MutableParameters, o.suite.SnapshotParameters}
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return file == "" }) {
		if _, err := os.Stat(file); err != nil {
			return o, err
		}
	}
	return o, nil
}
