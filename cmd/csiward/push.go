package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func policyPushCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "push FILE REPOSITORY[:TAG]",
		Short: "Store a Wasm module in an OCI registry, and print its reference",
		Long: `Store the Wasm module FILE as an OCI artifact, and print the reference by digest
that goes after wasm: in a config. Credentials are those of docker login.`,
		Example: "  csiward policy push tenant-rules.wasm registry.example/policies/tenant-rules:1.0",
		Args:    arguments(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			reference, err := broker.PushPolicy(cmd.Context(), args[0], args[1])
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), reference)
			}
			return err
		},
	}
}
