package main

import (
	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release VOLUME [--policy NAME]",
		Short: "Clear what policies have noted of a volume",
		Long: `Clear what policies have noted of a volume, such as a hold or its share of a quota.
It does nothing to the volume itself. "explain" shows the notes.

Name a volume or snapshot by the driver's ID, or by the name in its create call. A
PersistentVolume's name works where the config has kubernetes: {volumes: true}.`,
		Args: arguments(1),
	}
	var admin broker.Admin
	var policy singleValue
	stateDirFlag(cmd, &admin.StateDir)
	cmd.Flags().Var(&policy, "policy", "only the notes of the policy with this `name`")
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return show(admin.Release(cmd.Context(), args[0], policy.value))
	}
	return cmd
}
