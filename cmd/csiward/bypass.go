package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func bypassCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bypass on|off [--policy NAME] [--volume ID]",
		Short: "Stop policies acting, at once and across restarts",
		Long: `Stop policies acting, at once and across restarts. It works with no broker running.
"off" lifts every bypass within what it names; on its own it lifts them all.`,
		Args:      arguments(1),
		ValidArgs: []string{"on", "off"},
	}
	var admin broker.Admin
	policy, volume := one{}, one{}
	stateDirFlag(cmd, &admin.StateDir)
	cmd.Flags().Var(&policy, "policy", "only the policy with this `name`")
	cmd.Flags().Var(&volume, "volume", "only the volume with this `ID`")
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		on := strings.EqualFold(args[0], "on")
		if !on && !strings.EqualFold(args[0], "off") {
			return fmt.Errorf("%q is neither on nor off; usage: %s", args[0], cmd.UseLine())
		}
		return show(admin.Bypass(cmd.Context(), on, policy.value, volume.value))
	}
	return cmd
}

// one is a flag that narrows a bypass. An empty value, as from an unset shell
// variable, would widen it to everything, and a second would drop the first.
type one struct{ value string }

func (o *one) String() string { return o.value }
func (*one) Type() string     { return "string" }

func (o *one) Set(value string) error {
	if value == "" || o.value != "" {
		return errors.New("give it once, with a value that is not empty")
	}
	o.value = value
	return nil
}
