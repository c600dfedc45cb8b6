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
A rule or a module that refuses a delete goes on refusing it, unless --policy names it.
"off" lifts every bypass within what it names; on its own it lifts them all.`,
		Args:      arguments(1),
		ValidArgs: []string{"on", "off"},
	}
	var admin broker.Admin
	policy, volume := singleValue{}, singleValue{}
	stateDirFlag(cmd, &admin.StateDir)
	cmd.Flags().Var(&policy, "policy", "only the policy with this `name`")
	cmd.Flags().Var(&volume, "volume", "only the volume with this `ID`")
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		on, err := onOrOff(cmd, args[0])
		if err != nil {
			return err
		}
		return show(admin.Bypass(cmd.Context(), on, policy.value, volume.value))
	}
	return cmd
}

func onOrOff(cmd *cobra.Command, word string) (bool, error) {
	on := strings.EqualFold(word, "on")
	if !on && !strings.EqualFold(word, "off") {
		return false, fmt.Errorf("%q is neither on nor off; usage: %s", word, cmd.UseLine())
	}
	return on, nil
}

// singleValue is a flag that must be given at most once, and not empty. An empty value, as from an
// unset shell variable, would widen a bypass to everything, and a second value would drop the first.
type singleValue struct{ value string }

func (o *singleValue) String() string { return o.value }
func (*singleValue) Type() string     { return "string" }

func (o *singleValue) Set(value string) error {
	if value == "" || o.value != "" {
		return errors.New("give it once, with a value that is not empty")
	}
	o.value = value
	return nil
}
