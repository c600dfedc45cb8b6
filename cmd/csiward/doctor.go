package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what is wrong here, the worst first, and what to do next",
		Long: `Say what is wrong here, the worst first, each with its evidence and the next step.

It asks the driver for its name and probes the mounts, whatever the policies'
modes are, and changes nothing. It exits 1 if it finds something.`,
		Args: arguments(0),
	}
	var admin broker.Admin
	stateDirFlag(cmd, &admin.StateDir)
	show := verdictOutput(cmd)
	suggest := cmd.Flags().Bool("suggest", false, "print a config, in observe mode, with the policies for what was found")
	cmd.MarkFlagsMutuallyExclusive("suggest", "output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *suggest {
			text, err := admin.Suggest(cmd.Context())
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), text)
			}
			return err
		}
		return show(admin.Doctor(cmd.Context()))
	}
	return cmd
}
