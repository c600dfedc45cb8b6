package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "health [--ready]",
		Short: "Exit 0 if the broker is alive, for a pod's exec probe",
		Args:  arguments(0),
	}
	var admin broker.Admin
	stateDirFlag(cmd, &admin.StateDir)
	ready := cmd.Flags().Bool("ready", false, "also require that its policies are loaded and its front sockets are open")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		found, err := admin.Health(cmd.Context(), *ready)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), found)
		}
		return err
	}
	return cmd
}
