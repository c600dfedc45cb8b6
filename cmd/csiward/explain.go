package main

import (
	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain VOLUME|PV|POD-UID|PATH",
		Short: "Tell what happened to a volume, who decided what, and what is mounted now",
		Long: `Tell what happened to a volume, who decided what, and what is mounted now.

Name it by the driver's volume ID, a pod's UID, or a target or staging path. A
PersistentVolume's name works where the config has kubernetes: {volumes: true}.`,
		Args: arguments(1),
	}
	var admin broker.Admin
	stateDirFlag(cmd, &admin.StateDir)
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return show(admin.Explain(cmd.Context(), args[0])) }
	return cmd
}
