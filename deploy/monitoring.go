package deploy

import (
	"embed"
	"io/fs"

	"github.com/csiward/csiward/deploy/internal/monitoring"
)

// Helm reads no file outside a chart, and a link would break a chart that is copied alone.
//go:generate cp alerts.yaml chart/files/alerts.yaml

//go:embed chart/files
var chartFiles embed.FS

// MonitoringOptions say what [Monitoring] returns.
type MonitoringOptions struct {
	// Parts are some of podmonitor, rules and dashboard. None means all.
	Parts []string
	// Namespace is that of the objects. The brokers may be in any.
	Namespace string
	// Labels go on each object, for Prometheus and Grafana to select it by.
	Labels map[string]string
}

// Monitoring returns the manifests that monitor all of a cluster's injected sidecars.
func Monitoring(o MonitoringOptions) ([]byte, error) {
	files, err := fs.Sub(chartFiles, "chart/files")
	if err != nil {
		return nil, err
	}
	return monitoring.Manifests(files, o.Parts, o.Namespace, o.Labels)
}
