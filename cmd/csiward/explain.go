package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/csiward/csiward/broker"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain VOLUME|PV|SNAPSHOT|POD-UID|ALLOCATION|PATH",
		Short: "Tell what happened to a volume, who decided what, and what is mounted now",
		Long: `Tell what happened to a volume, who decided what, and what is mounted now.

Name it by the driver's volume or snapshot ID, the name that it was created under,
a pod's UID, a Nomad allocation's ID, or a target or staging path. A
PersistentVolume's name works where the config has kubernetes: {volumes: true}.

With -o cases it prints the remembered calls, without their secrets, as a file
for "policy test". That shows what another config would have done with them.`,
		Args: arguments(1),
	}
	var admin broker.Admin
	stateDirFlag(cmd, &admin.StateDir)
	show := outputFlag(cmd)
	flag := cmd.Flags().Lookup("output")
	output := &formatOrCases{Value: flag.Value}
	flag.Value = output
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !output.cases {
			return show(admin.Explain(cmd.Context(), args[0]))
		}
		text, err := admin.Cases(cmd.Context(), args[0])
		if err == nil {
			_, err = io.WriteString(cmd.OutOrStdout(), text)
		}
		return err
	}
	return cmd
}

// formatOrCases is -o with one more choice.
type formatOrCases struct {
	pflag.Value
	cases bool
}

func (f *formatOrCases) Type() string { return f.Value.Type() + "|cases" }

func (f *formatOrCases) Set(value string) error {
	if f.cases = strings.EqualFold(value, "cases"); !f.cases && f.Value.Set(value) != nil {
		return fmt.Errorf("want %s", f.Type())
	}
	return nil
}
