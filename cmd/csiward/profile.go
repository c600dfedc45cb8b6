package main

import (
	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func profileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "profile",
		Short: "Show which policies help each driver, and what harms it",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	config := cmd.PersistentFlags().String("config", "", "a config `file`, whose own profiles then count too")
	cmd.AddCommand(profileListCommand(config), profileShowCommand(config))
	return cmd
}

func profileListCommand(config *string) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the profiles and their drivers", Args: arguments(0)}
	show := outputFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error { return show(broker.ListProfiles(*config)) }
	return cmd
}

func profileShowCommand(config *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show NAME|FILE",
		Short: "Print a profile as a config, with its reasons",
		Long:  "Print a profile as a config, with its reasons and the settings that harm its driver.\nNAME is the profile's or the driver's. FILE is a profile of your own, which is checked too.",
		Example: `  csiward profile show ebs.csi.aws.com
  csiward profile show aws-ebs --part controller > controller.yaml
  csiward profile show acme.yaml`,
		Args: arguments(1),
	}
	part := cmd.Flags().String("part", "", "print only the policies of this `part`: node or controller")
	show := outputFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error { return show(broker.ShowProfile(*config, args[0], *part)) }
	return cmd
}
