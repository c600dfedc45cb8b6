package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/deploy"
)

func policyPushCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "push FILE REPOSITORY[:TAG]",
		Short: "Store a Wasm module in an OCI registry, and print its reference",
		Long: `Store the Wasm module FILE as an OCI artifact, and print the reference by digest
that goes after wasm: in a config. The whole entry goes to standard error.
Credentials are those of docker login.`,
		Example: "  csiward policy push tenant-rules.wasm registry.example/policies/tenant-rules:1.0",
		Args:    arguments(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			covers, err := broker.PolicyCovers(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			reference, err := broker.PushPolicy(cmd.Context(), args[0], args[1])
			if err != nil {
				return err
			}
			defer printEntries(cmd, broker.PolicyEntry(reference, covers))
			_, err = fmt.Fprintln(cmd.OutOrStdout(), reference)
			return err
		},
	}
}

func policyPackCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pack NAME FILE...",
		Short: "Print ConfigMaps that hold Wasm modules, for the chart",
		Long: `Print the ConfigMap NAME with the Wasm modules, and further ones with their parts.
Give NAME to the chart as modulesConfigMap. The modules' entries go to standard error.`,
		Example: "  csiward policy pack modules tenant-rules.wasm | kubectl apply --server-side -n storage -f -",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return arguments(2)(cmd, args)
			}
			manifests, entries, err := deploy.PackModules(cmd.Context(), args[0], args[1:])
			if err != nil {
				return err
			}
			defer printEntries(cmd, entries...)
			_, err = cmd.OutOrStdout().Write(manifests)
			return err
		},
	}
}

func printEntries(cmd *cobra.Command, entries ...string) {
	cmd.PrintErr("# For your policies. If settings change the methods, take covers from: policy inspect --settings\n", strings.Join(entries, ""))
}
