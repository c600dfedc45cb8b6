package main

import (
	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func profileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "profile",
		Short: "Show which policies help each public driver, and what harms it",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(profileListCommand(), profileShowCommand())
	return cmd
}

func profileListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the profiles and their drivers", Args: arguments(0)}
	show := outputFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error { return show(broker.ListProfiles(), nil) }
	return cmd
}

func profileShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show NAME",
		Short: "Print a profile as a config, with its reasons",
		Long:  "Print a profile as a config, with its reasons and the settings that harm its driver.\nNAME is the profile's or the driver's.",
		Example: `  csiward profile show ebs.csi.aws.com
  csiward profile show aws-ebs --part controller > controller.yaml`,
		Args: arguments(1),
	}
	part := cmd.Flags().String("part", "", "print only the policies of this `part`: node or controller")
	show := outputFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error { return show(broker.ShowProfile(args[0], *part)) }
	return cmd
}
