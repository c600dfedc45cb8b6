// Package monitoring makes the objects by which the Prometheus operator and Grafana watch injected sidecars.
//
// They are not part of inject's output, because they must outlast it: an upgrade that takes the
// sidecar out would otherwise also take out the alert that says so.
package monitoring

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"gopkg.in/yaml.v3"
)

const operatorAPI = "monitoring.coreos.com/v1"

type object struct {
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

// part makes one object from one of the chart's files.
type part struct {
	name, file string
	fill       func(o *object, file []byte) error
}

func parts() []part {
	return []part{{"podmonitor", "relabelings.yaml", podMonitor}, {"rules", "alerts.yaml", rules}, {"dashboard", "dashboard.json", dashboard}}
}

// Manifests returns the named parts, or all of them, made from the chart's files.
func Manifests(files fs.FS, names []string, namespace string, labels map[string]string) ([]byte, error) {
	if err := check(names, namespace, labels); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, p := range parts() {
		if len(names) > 0 && !slices.Contains(names, p.name) {
			continue
		}
		file, err := fs.ReadFile(files, p.file)
		if err != nil {
			return nil, err
		}
		var o object
		// A release of the chart is often named csiward.
		o.Metadata.Name, o.Metadata.Namespace = "csiward-monitoring", namespace
		o.Metadata.Labels = map[string]string{"app.kubernetes.io/name": "csiward"}
		if err := p.fill(&o, file); err != nil {
			return nil, fmt.Errorf("%s: %w", p.file, err)
		}
		maps.Copy(o.Metadata.Labels, labels)
		if err := encoder.Encode(o); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func check(names []string, namespace string, labels map[string]string) error {
	var known []string
	for _, p := range parts() {
		known = append(known, p.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no part %q; name some of %s, or none for all", name, strings.Join(known, ", "))
		}
	}
	if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("--namespace %q is not a namespace's name; use lower-case letters, digits and dashes", namespace)
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(labels[key])) > 0 {
			return fmt.Errorf("--label %q is not a Kubernetes label; write one such as release=prometheus", key+"="+labels[key])
		}
	}
	return nil
}

func rules(o *object, file []byte) (err error) {
	o.APIVersion, o.Kind = operatorAPI, "PrometheusRule"
	o.Spec, err = parse(file)
	return err
}

// dashboard has the label that the sidecar of Grafana's chart looks for by default.
func dashboard(o *object, file []byte) error {
	o.APIVersion, o.Kind, o.Data = "v1", "ConfigMap", map[string]string{"csiward.json": string(file)}
	o.Metadata.Labels["grafana_dashboard"] = "1"
	return nil
}

func parse(text []byte) (*yaml.Node, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	return document.Content[0], nil
}
