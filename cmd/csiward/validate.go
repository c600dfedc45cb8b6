package main

import (
	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate --config FILE",
		Short: "Check a config, its modules and their settings",
		Long: `Check a config as serve would load it, and exit 0 or 1. It takes serve's flags for
what the file leaves out. Each module is run to check its settings; no state is written.`,
		Args: arguments(0),
	}
	var c broker.Config
	configFlags(cmd, &c)
	show := verdictOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, valid := broker.Validate(cmd.Context(), c, broker.NewLogger(cmd.ErrOrStderr(), 0, false))
		return show(report, valid, nil)
	}
	return cmd
}
