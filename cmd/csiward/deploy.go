//go:build linux

package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/deploy"
)

func injectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inject [flags] < MANIFESTS",
		Short: "Add the sidecar to a driver's manifests, or remove it",
		Long: `Add the sidecar to the CSI drivers in the manifests on standard input, and print them.
A workload that it cannot be sure of is left unchanged and reported on standard error.
On one that has the sidecar, only what the flags name changes, and callers that pass
the broker by are pointed at it again. A new --image also brings what the config needs.
A node driver that may use FUSE gets the update strategy OnDelete, since a restart would end its mounts.
--remove keeps OnDelete, and says how to replace its pods.
It also runs as a Helm post-renderer and as a Kustomize function. For Flux and Argo CD, use -o patch.`,
		Example: `  csiward inject --image registry.example/csiward:1.0 < driver.yaml | kubectl apply -f -
  csiward inject --node-config policies.yaml < injected.yaml > enforced.yaml
  csiward inject --image registry.example/csiward:1.0 -o patch < driver.yaml > csiward/kustomization.yaml
  csiward inject --remove < injected.yaml > restored.yaml`,
		Args: arguments(0),
	}
	o := deploy.Options{Version: buildVersion()}
	f := cmd.Flags()
	f.StringVar(&o.NodeConfig, "node-config", "", "the policies `file` for workloads with a registrar (default: profile auto, observing)")
	f.StringVar(&o.ControllerConfig, "controller-config", "", "the policies `file` for the other workloads (default: profile auto, observing)")
	f.StringVar(&o.Image, "image", "", "the sidecar's `image` (default csiward:VERSION; a development build has none)")
	f.StringVar(&o.PullSecret, "pull-secret", "", "the `Secret` with credentials for modules in registries, as for imagePullSecrets")
	port := f.Int("http-port", 0, "the `port` for metrics, or 0 for none (default 9810, and under hostNetwork one of the workload's own)")
	f.StringVarP(&o.Namespace, "namespace", "n", "", "the `namespace` of workloads that name none, for their RBAC")
	f.StringSliceVar(&o.DriverContainers, "driver-container", nil, "the `name` of the driver's container, in place of a guess; repeat it for workloads that differ")
	f.BoolVar(&o.Strict, "strict", false, "fail, and print no manifests, if a driver's workload is left unchanged or none is found")
	f.BoolVar(&o.Remove, "remove", false, "take the sidecar out, and print what is left to delete")
	onDelete := f.Bool("on-delete", false, "whether node workloads get the update strategy OnDelete, or keep it under --remove (default: if the driver may use FUSE)")
	output := format{choices: "manifests|patch", chosen: "manifests"}
	f.VarP(&output, "output", "o", "print the changed manifests, or a Kustomize component that makes the changes")
	f.StringVar(&o.HelmRelease, "helm-release", "", "with -o patch, the `file` of the Flux HelmRelease that renders the manifests")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		o.Patch = output.chosen == "patch"
		if f.Changed("on-delete") {
			o.OnDelete = onDelete
		}
		if f.Changed("http-port") {
			o.HTTPPort = port
		}
		if err := notEmpty(cmd, "node-config", "controller-config", "image", "pull-secret", "driver-container", "helm-release"); err != nil {
			return err
		}
		if in, err := os.Stdin.Stat(); err == nil && in.Mode()&os.ModeCharDevice != 0 {
			return errors.New("the manifests go on standard input, as in csiward inject < driver.yaml")
		}
		manifests, notes, err := deploy.Inject(cmd.Context(), cmd.InOrStdin(), o)
		if err != nil {
			return err
		}
		for _, note := range notes {
			cmd.PrintErrln(note)
		}
		return write(cmd, manifests, nil)
	}
	return cmd
}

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
		return write(cmd, manifests, err)
	}
	return cmd
}
