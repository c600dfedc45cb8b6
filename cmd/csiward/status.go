package main

import (
	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the running broker's config, drivers, instances, policies and calls",
		Args:  arguments(0),
	}
	var admin broker.Admin
	stateDirFlag(cmd, &admin.StateDir)
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return show(admin.Status(cmd.Context())) }
	return cmd
}
