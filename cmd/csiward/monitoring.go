package main

import (
	"github.com/spf13/cobra"

	"github.com/csiward/csiward/deploy"
)

func monitoringCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "monitoring [podmonitor] [rules] [dashboard]",
		Short: "Print a PodMonitor, alert rules and a dashboard for the injected sidecars",
		Long: `Print a PodMonitor and a PrometheusRule for the Prometheus operator, and a ConfigMap with a Grafana dashboard.
Apply them once in a cluster: they cover the sidecars of all drivers, in all namespaces. Name parts to get only those.`,
		Example: `  csiward monitoring -n monitoring --label release=prometheus | kubectl apply -f -
  csiward monitoring podmonitor rules > monitoring.yaml`,
		ValidArgs: []string{"podmonitor", "rules", "dashboard"},
		Args:      cobra.ArbitraryArgs,
	}
	var o deploy.MonitoringOptions
	cmd.Flags().StringVarP(&o.Namespace, "namespace", "n", "", "the `namespace` of the objects (default: left to kubectl)")
	cmd.Flags().StringToStringVar(&o.Labels, "label", nil, "a `KEY=VALUE` by which Prometheus or Grafana selects the objects; may be repeated")

	cmd.RunE = func(cmd *cobra.Command, parts []string) error {
		o.Parts = parts
		manifests, err := deploy.Monitoring(o)
		if err != nil {
			return err
		}
		_, err = cmd.OutOrStdout().Write(manifests)
		return err
	}
	return cmd
}
