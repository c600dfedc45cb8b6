package deploy_test

import (
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/deploy"
)

// monitor is any of the objects for Prometheus and Grafana.
type monitor struct {
	Kind     string
	Metadata struct {
		Name, Namespace string
		Labels          map[string]string
	}
	Spec struct {
		ruleFile  `yaml:",inline"`
		Endpoints []struct {
			Port        string
			Relabelings []relabeling
		} `yaml:"podMetricsEndpoints"`
	}
	Data map[string]string
}

type ruleFile struct {
	Groups []struct {
		Name  string
		Rules []struct {
			Alert, Record, Expr, For string
			Labels, Annotations      map[string]string
		}
	}
}

type relabeling struct {
	Action, Regex, Replacement string
	SourceLabels               []string `yaml:"sourceLabels"`
	TargetLabel                string   `yaml:"targetLabel"`
}

func parsed[T any](t *testing.T, file string) (value T) {
	t.Helper()
	must(t, yaml.Unmarshal([]byte(fixture(t, "../"+file)), &value))
	return value
}

func monitors(t *testing.T, o deploy.MonitoringOptions) []monitor {
	t.Helper()
	out, err := deploy.Monitoring(o)
	must(t, err)
	all, err := documents[monitor](string(out))
	must(t, err)
	return all
}

// checkMonitors expects all three objects, in the namespace "watch" and with the label release=1.
func checkMonitors(t *testing.T, all []monitor) {
	t.Helper()
	byKind := map[string]monitor{}
	for _, m := range all {
		byKind[m.Kind] = m
		same(t, m.Kind+"'s namespace", "watch", m.Metadata.Namespace)
		same(t, m.Kind+"'s label", "1", m.Metadata.Labels["release"])
		same(t, m.Kind+" is marked as a dashboard", m.Kind == "ConfigMap", m.Metadata.Labels["grafana_dashboard"] == "1")
	}
	if len(all) != 3 || len(byKind["PodMonitor"].Spec.Endpoints) != 1 {
		t.Fatalf("got %+v", all)
	}
	same(t, "the rules", parsed[ruleFile](t, "alerts.yaml"), byKind["PrometheusRule"].Spec.ruleFile)
	same(t, "the dashboard", fixture(t, "../chart/files/dashboard.json"), byKind["ConfigMap"].Data["csiward.json"])
	shared, got := parsed[[]relabeling](t, "chart/files/relabelings.yaml"), byKind["PodMonitor"].Spec.Endpoints[0].Relabelings
	same(t, "the last relabelings", shared, got[max(0, len(got)-len(shared)):])
}

func TestTheChartHasTheAlertRules(t *testing.T) {
	if fixture(t, "../alerts.yaml") != fixture(t, "../chart/files/alerts.yaml") {
		t.Error("the chart's copy of alerts.yaml differs; run go generate ./deploy")
	}
}

func TestEveryAlertIsDocumentedAndTestedBothWays(t *testing.T) {
	quiet, firing := map[string]bool{}, map[string]bool{}
	for _, test := range parsed[struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Alerts    []struct{} `yaml:"exp_alerts"`
			} `yaml:"alert_rule_test"`
		}
	}](t, "alerts_test.yaml").Tests {
		for _, c := range test.Checks {
			quiet[c.Alertname] = quiet[c.Alertname] || len(c.Alerts) == 0
			firing[c.Alertname] = firing[c.Alertname] || len(c.Alerts) > 0
		}
	}
	page := fixture(t, "../../docs/operating.md")
	for _, group := range parsed[ruleFile](t, "alerts.yaml").Groups {
		for _, rule := range group.Rules {
			if rule.Alert == "" {
				continue
			}
			if !quiet[rule.Alert] || !firing[rule.Alert] {
				t.Errorf("alerts_test.yaml must show %s both quiet and firing", rule.Alert)
			}
			terms := strings.TrimSuffix(rule.Labels["severity"]+", "+rule.For, ", ")
			if entry := "`" + rule.Alert + "` (" + terms + ")"; !strings.Contains(page, entry) {
				t.Errorf("docs/operating.md lacks %s", entry)
			}
		}
	}
}

func TestMonitoring(t *testing.T) {
	checkMonitors(t, monitors(t, deploy.MonitoringOptions{Namespace: "watch", Labels: map[string]string{"release": "1"}}))

	var kinds []string
	for _, m := range monitors(t, deploy.MonitoringOptions{Parts: []string{"rules", "podmonitor", "rules"}}) {
		kinds = append(kinds, m.Kind)
	}
	same(t, "the named parts", []string{"PodMonitor", "PrometheusRule"}, kinds)

	for want, o := range map[string]deploy.MonitoringOptions{
		"podmonitor, rules, dashboard": {Parts: []string{"alerts"}},
		`--namespace "A\x1b"`:          {Namespace: "A\x1b"},
		`--label "a b=c"`:              {Labels: map[string]string{"a b": "c"}},
		`--label "a=c\nd: e"`:          {Labels: map[string]string{"a": "c\nd: e"}},
	} {
		if out, err := deploy.Monitoring(o); err == nil || len(out) > 0 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %d bytes and %v, want an error with %s", len(out), err, want)
		}
	}
}
