package main

import (
	"github.com/spf13/cobra"

	"github.com/csiward/csiward/conformance"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "demo",
		Short:              "Show each driver fault without and with the broker; needs no cluster",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return conformance.Demo(cmd.Context(), args, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
}
