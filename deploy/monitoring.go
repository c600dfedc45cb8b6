package deploy

import (
	"bytes"
	_ "embed"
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

var (
	//go:embed chart/files/relabelings.yaml
	relabelings string
	//go:embed chart/files/alerts.yaml
	alerts string
	//go:embed chart/files/dashboard.json
	dashboard string
)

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

// object is one that is written whole, and not into the user's manifests.
type object struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   metadata
	Spec       *yaml.Node        `yaml:",omitempty"`
	Data       map[string]string `yaml:",omitempty"`
	BinaryData map[string]string `yaml:"binaryData,omitempty"`
}

type metadata struct {
	Name      string
	Namespace string            `yaml:",omitempty"`
	Labels    map[string]string `yaml:",omitempty"`
}

var monitoringParts = []string{"podmonitor", "rules", "dashboard"}

// monitoringObject makes one of the parts from the chart's file for it.
func monitoringObject(part, namespace string) (o object, err error) {
	// A release of the chart is often named csiward.
	o.Metadata = metadata{"csiward-monitoring", namespace, map[string]string{"app.kubernetes.io/name": "csiward"}}
	switch part {
	case "podmonitor":
		o.APIVersion, o.Kind = operatorAPI, "PodMonitor"
		o.Spec, err = parseSpec(podMonitorSpec + lineStart.ReplaceAllString(relabelings, "      $0"))
	case "rules":
		o.APIVersion, o.Kind = operatorAPI, "PrometheusRule"
		o.Spec, err = parseSpec(alerts)
	default:
		o.APIVersion, o.Kind, o.Data = "v1", "ConfigMap", map[string]string{"csiward.json": dashboard}
		o.Metadata.Labels["grafana_dashboard"] = "1" // the sidecar of Grafana's chart looks for it by default
	}
	return o, err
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
	for _, part := range monitoringParts {
		if len(options.Parts) > 0 && !slices.Contains(options.Parts, part) {
			continue
		}
		o, err := monitoringObject(part, options.Namespace)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", part, err)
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
	for _, name := range o.Parts {
		if !slices.Contains(monitoringParts, name) {
			return fmt.Errorf("there is no part %q; name some of %s, or none for all", name, strings.Join(monitoringParts, ", "))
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

func parseSpec(text string) (*yaml.Node, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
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
