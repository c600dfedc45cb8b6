package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

// withDoubleDashes lets a long flag be given with one dash, as the CSI
// sidecars take them: -csi-address=X.
func withDoubleDashes(root *cobra.Command, args []string) []string {
	args = slices.Clone(args)
	cmd, _, err := root.Find(args)
	if err != nil || cmd.DisableFlagParsing {
		return args
	}
	cmd.InitDefaultHelpFlag()
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		flag := cmd.Flag(name)
		if flag == nil || !strings.HasPrefix(args[i], "-") {
			continue
		}
		args[i] = "--" + strings.TrimLeft(args[i], "-")
		if !hasValue && flag.NoOptDefVal == "" {
			i++ // its value, whatever it looks like
		}
	}
	return args
}

// configFlags are those that serve and validate share.
func configFlags(cmd *cobra.Command, c *broker.Config) {
	f := cmd.Flags()
	f.StringVar(&c.File, "config", "", "the config `file`")
	f.StringVar(&c.Endpoint, "endpoint", os.Getenv("CSI_ENDPOINT"), "the `socket` on which the broker listens ($CSI_ENDPOINT)")
	f.StringVar(&c.CSIAddress, "csi-address", "", "the driver's `socket`, or a glob that matches its instances")
	f.StringVar(&c.Profile, "profile", "", "the policies that help the driver: auto, or the `name` of a profile or a driver")
	f.StringSliceVar(&c.Policies, "policy", nil, "a built-in `policy` with its default settings; can be repeated")
	f.BoolVar(&c.SeesMounts, "sees-mounts", false, "the broker sees the driver's mounts at the same paths")
	f.StringVar(&c.HTTPEndpoint, "http-endpoint", "", "the `address` for metrics and health checks, such as :9810")
	stateDirFlag(cmd, &c.StateDir)
}

func stateDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "state-dir", os.Getenv("CSIWARD_STATE_DIR"), "the broker's state `directory` ($CSIWARD_STATE_DIR, or else /var/lib/csiward)")
}

// format is a flag that chooses between text and JSON.
type format struct{ json bool }

func (*format) Type() string { return "text|json" }

func (f *format) String() string {
	if f.json {
		return "json"
	}
	return "text"
}

func (f *format) Set(value string) error {
	if f.json = strings.EqualFold(value, "json"); !f.json && !strings.EqualFold(value, "text") {
		return fmt.Errorf("want %s", f.Type())
	}
	return nil
}

// outputFlag adds -o, and returns the function that prints as it says.
func outputFlag(cmd *cobra.Command) func(broker.Report, error) error {
	var output format
	cmd.Flags().VarP(&output, "output", "o", "how to print the report")
	return func(r broker.Report, err error) error {
		switch {
		case err != nil:
			return err
		case output.json:
			return r.WriteJSON(cmd.OutOrStdout())
		default:
			return r.WriteText(cmd.OutOrStdout())
		}
	}
}

// verdictOutput adds -o. The function that it returns prints a report, and fails the command unless all is well.
func verdictOutput(cmd *cobra.Command) func(broker.Report, bool, error) error {
	show := outputFlag(cmd)
	return func(r broker.Report, ok bool, err error) error {
		if err := show(r, err); err != nil || ok {
			return err
		}
		return errReported
	}
}

// arguments accepts exactly n arguments, and otherwise shows how to call cmd.
func arguments(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > n {
			return fmt.Errorf("%q is one argument too many; usage: %s", args[n], cmd.UseLine())
		}
		if len(args) < n {
			return fmt.Errorf("an argument is missing; usage: %s", cmd.UseLine())
		}
		return nil
	}
}
