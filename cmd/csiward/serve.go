//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve [--config FILE]",
		Short: "Run the broker",
		Long: `Run the broker. It reloads when the config file or a module changes, and on SIGHUP.
The flags fill in what a file with one driver leaves out.`,
		Example: `  csiward serve --config /etc/csiward/config.yaml
  csiward serve --endpoint unix:///csi/csiward.sock --csi-address unix:///csi/csi.sock --profile auto`,
		Args: arguments(0),
	}
	o := broker.Options{NodeName: os.Getenv("NODE_NAME"), Version: buildVersion(), SetThreads: os.Getenv("GOMAXPROCS") == "", OwnsProcess: true}
	var verbosity int
	logFormat := format{choices: "text|json"}
	configFlags(cmd, &o.Inputs)
	addVersion(cmd)
	f := cmd.Flags()
	f.StringVar(&o.MetricsPath, "metrics-path", "/metrics", "the HTTP `path` of the metrics")
	f.BoolVar(&o.Linger, "linger", false, "after SIGTERM, serve until the present instances have gone")
	f.DurationVar(&o.ShutdownTimeout, "shutdown-timeout", 25*time.Second, "how long running calls get to finish at exit")
	f.IntVarP(&verbosity, "v", "v", 0, "log `level`: 2 adds calls that change state or fail, 5 every call and attempt")
	f.Var(&logFormat, "log-format", "how to write the log")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.ShutdownTimeout <= 0 {
			return fmt.Errorf("--shutdown-timeout is %s; give a time above zero, such as 25s", o.ShutdownTimeout)
		}
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		// The broker must not die of SIGPIPE when whatever reads its log exits.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		o.Reload, o.Log = hangups, broker.NewLogger(cmd.ErrOrStderr(), verbosity, logFormat.chosen == "json")
		return broker.Serve(cmd.Context(), o)
	}
	return cmd
}

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate --config FILE",
		Short: "Check a config, its modules and their settings",
		Long: `Check a config as serve would load it, and exit 0 or 1. It takes serve's flags for
what the file leaves out. Each module is run to check its settings; no state is written.
An exec module is run with your rights, so check only a config that you trust.`,
		Args: arguments(0),
	}
	var c broker.Config
	configFlags(cmd, &c)
	return reporting(cmd, func(cmd *cobra.Command, _ []string) (broker.Report, error) {
		return broker.Validate(cmd.Context(), c, broker.NewLogger(cmd.ErrOrStderr(), 0, false)), nil
	})
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the config file's JSON Schema, for editors",
		Args:  arguments(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			schema, err := broker.Schema()
			return write(cmd, append(bytes.TrimSpace(schema), '\n'), err)
		},
	}
}

func profileCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "profile", Short: "Show which policies help each driver, and what harms it"}
	config := cmd.PersistentFlags().String("config", "", "a config `file`, whose own profiles then count too")
	list := reporting(&cobra.Command{Use: "list", Short: "List the profiles and their drivers", Args: arguments(0)},
		func(*cobra.Command, []string) (broker.Report, error) { return broker.ListProfiles(*config) })
	return group(cmd, list, profileShowCommand(config))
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
	return reporting(cmd, func(_ *cobra.Command, args []string) (broker.Report, error) {
		return broker.ShowProfile(*config, args[0], *part)
	})
}
