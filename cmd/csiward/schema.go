package main

import (
	"bytes"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the config file's JSON Schema, for editors",
		Args:  arguments(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			schema, err := broker.Schema()
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", bytes.TrimSpace(schema))
			return err
		},
	}
}
