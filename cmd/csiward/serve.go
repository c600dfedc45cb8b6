package main

import (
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
	o := broker.Options{NodeName: os.Getenv("NODE_NAME"), Version: buildVersion(), SetThreads: os.Getenv("GOMAXPROCS") == ""}
	var verbosity int
	var logFormat format
	configFlags(cmd, &o.Config)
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
		o.Reload, o.Log = hangups, broker.NewLogger(cmd.ErrOrStderr(), verbosity, logFormat.json)
		return broker.Serve(cmd.Context(), o)
	}
	return cmd
}
