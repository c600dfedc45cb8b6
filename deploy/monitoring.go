package deploy

import (
	"bytes"
	"embed"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
	"k8s.io/apimachinery/pkg/util/validation"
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

const operatorAPI = "monitoring.coreos.com/v1"

type monitoringObject struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct {
		Name      string
		Namespace string `yaml:",omitempty"`
		Labels    map[string]string
	}
	Spec *yaml.Node        `yaml:",omitempty"`
	Data map[string]string `yaml:",omitempty"`
}

// monitoringPart makes one object from one of the chart's files.
type monitoringPart struct {
	name, file string
	fill       func(o *monitoringObject, file []byte) error
}

func monitoringParts() []monitoringPart {
	return []monitoringPart{{"podmonitor", "relabelings.yaml", podMonitor}, {"rules", "alerts.yaml", rules}, {"dashboard", "dashboard.json", dashboard}}
}

// Monitoring returns the objects by which the Prometheus operator and Grafana watch all of a cluster's injected sidecars.
//
// They are not part of inject's output, because they must outlast it: an upgrade that takes the
// sidecar out would otherwise also take out the alert that says so.
func Monitoring(options MonitoringOptions) ([]byte, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, p := range monitoringParts() {
		if len(options.Parts) > 0 && !slices.Contains(options.Parts, p.name) {
			continue
		}
		file, err := chartFiles.ReadFile("chart/files/" + p.file)
		if err != nil {
			return nil, err
		}
		var o monitoringObject
		// A release of the chart is often named csiward.
		o.Metadata.Name, o.Metadata.Namespace = "csiward-monitoring", options.Namespace
		o.Metadata.Labels = map[string]string{"app.kubernetes.io/name": "csiward"}
		if err := p.fill(&o, file); err != nil {
			return nil, fmt.Errorf("%s: %w", p.file, err)
		}
		maps.Copy(o.Metadata.Labels, options.Labels)
		if err := encoder.Encode(o); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func (o MonitoringOptions) check() error {
	var known []string
	for _, p := range monitoringParts() {
		known = append(known, p.name)
	}
	for _, name := range o.Parts {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no part %q; name some of %s, or none for all", name, strings.Join(known, ", "))
		}
	}
	if err := checkNamespace(o.Namespace); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(o.Labels)) {
		if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(o.Labels[key])) > 0 {
			return fmt.Errorf("--label %q is not a Kubernetes label; write one such as release=prometheus", key+"="+o.Labels[key])
		}
	}
	return nil
}

func rules(o *monitoringObject, file []byte) (err error) {
	o.APIVersion, o.Kind = operatorAPI, "PrometheusRule"
	o.Spec, err = parseSpec(file)
	return err
}

// dashboard has the label that the sidecar of Grafana's chart looks for by default.
func dashboard(o *monitoringObject, file []byte) error {
	o.APIVersion, o.Kind, o.Data = "v1", "ConfigMap", map[string]string{"csiward.json": string(file)}
	o.Metadata.Labels["grafana_dashboard"] = "1"
	return nil
}

func parseSpec(text []byte) (*yaml.Node, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	return document.Content[0], nil
}

// podMonitorSpec finds the sidecars by their container, since their pods have only the driver's labels.
// It ends inside the list of relabelings.
const podMonitorSpec = `
namespaceSelector: {any: true}
selector: {}
podMetricsEndpoints:
  - path: /metrics
    relabelings:
      - action: keep
        sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_annotation_csiward_http_port]
        regex: csiward;(csiward-http;.*|;\d+)
      # On the host's network the sidecar declares no port, and an annotation has it.
      - action: replace
        targetLabel: __address__
        sourceLabels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_csiward_http_port]
        regex: ;([\d.]+);(\d+)
        replacement: $1:$2
      - action: replace
        targetLabel: __address__
        sourceLabels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_csiward_http_port]
        regex: ;(.*:.*);(\d+)
        replacement: "[$1]:$2"
`

var lineStart = regexp.MustCompile(`(?m)^.`)

func podMonitor(o *monitoringObject, relabelings []byte) (err error) {
	o.APIVersion, o.Kind = operatorAPI, "PodMonitor"
	o.Spec, err = parseSpec(append([]byte(podMonitorSpec), lineStart.ReplaceAll(relabelings, []byte("      $0"))...))
	return err
}
