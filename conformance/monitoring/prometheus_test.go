//go:build promtool

package monitoring

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/conformance/internal/harness"
)

// stepLimit turns a hang into a failure that says what was waited for.
const stepLimit = 2 * time.Minute

// manifest is any object that `csiward monitoring` prints.
type manifest struct {
	Spec struct {
		Groups    yaml.Node
		Endpoints []struct{ Relabelings yaml.Node } `yaml:"podMetricsEndpoints"`
	}
	Data map[string]string
}

func printed(t *testing.T, part string) (m manifest) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), suite.Csiward(t), "monitoring", part).Output()
	must(t, err)
	must(t, yaml.Unmarshal(out, &m))
	return m
}

// target is a container or a port of one, as Prometheus discovers it in a pod.
type target struct {
	Addresses []string          `json:"targets"`
	Labels    map[string]string `json:"labels"`
}

type prometheus struct {
	t       *testing.T
	process *harness.Process
	address string
}

var listening = regexp.MustCompile(`msg="Listening on" address=(127\.0\.0\.1:\d+)`)

// startPrometheus does the operator's part: it turns the PodMonitor and the PrometheusRule into a config.
func startPrometheus(t *testing.T, rig *harness.Rig, targets []target) *prometheus {
	t.Helper()
	rules, err := yaml.Marshal(struct{ Groups yaml.Node }{printed(t, "rules").Spec.Groups})
	must(t, err)
	must(t, os.WriteFile(rig.Path("rules.yaml"), rules, 0o600))
	relabelings, err := yaml.Marshal(printed(t, "podmonitor").Spec.Endpoints[0].Relabelings)
	must(t, err)
	discovered, err := json.Marshal(targets)
	must(t, err)
	must(t, os.WriteFile(rig.Path("prometheus.yaml"), fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [rules.yaml]
scrape_configs:
- job_name: podMonitor/monitoring/csiward-monitoring/0
  static_configs: %s
  relabel_configs:
    - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
    - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
    %s`, discovered, strings.NewReplacer("\n", "\n    ", "sourceLabels", "source_labels", "targetLabel", "target_label").Replace(string(relabelings))), 0o600))

	p := &prometheus{t: t}
	p.process, err = rig.Start("prometheus", []string{
		"prometheus", "--config.file=" + rig.Path("prometheus.yaml"), "--storage.tsdb.path=" + rig.Path("tsdb"), "--web.listen-address=127.0.0.1:0",
	}, harness.NodeNamespace)
	must(t, err)
	p.eventually("Prometheus is ready", func() error {
		log := p.process.Output()
		found := listening.FindStringSubmatch(log)
		if found == nil || !strings.Contains(log, "ready to receive web requests") {
			return errors.New("its log does not say so")
		}
		p.address = found[1]
		return nil
	})
	return p
}

// eventually waits until check passes, and otherwise ends the test with its last error.
func (p *prometheus) eventually(what string, check func() error) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), stepLimit)
	defer cancel()
	var last error
	err := harness.Wait(ctx, what, func() (bool, error) {
		if p.process.Exited() {
			return false, errors.New("prometheus has ended")
		}
		last = check()
		return last == nil, nil
	})
	if err != nil {
		p.t.Fatalf("%v: %v", err, last)
	}
}

// get ends the test if Prometheus refuses the request, as it does a query that it cannot parse.
func get[T any](p *prometheus, path string) T {
	p.t.Helper()
	request, err := http.NewRequestWithContext(p.t.Context(), http.MethodGet, "http://"+p.address+"/api/v1/"+path, nil)
	must(p.t, err)
	response, err := http.DefaultClient.Do(request)
	must(p.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(p.t, err)
	if response.StatusCode != http.StatusOK {
		p.t.Fatalf("%s: %s: %s", path, response.Status, body)
	}
	var reply struct{ Data T }
	must(p.t, json.Unmarshal(body, &reply))
	return reply.Data
}

type sample struct {
	labels map[string]string
	value  float64
}

func (p *prometheus) query(expr string) (samples []sample) {
	p.t.Helper()
	for _, r := range get[struct {
		Result []struct {
			Metric map[string]string
			Value  [2]json.RawMessage
		}
	}](p, "query?query="+url.QueryEscape(expr)).Result {
		value, err := strconv.ParseFloat(string(bytes.Trim(r.Value[1], `"`)), 64)
		must(p.t, err)
		samples = append(samples, sample{r.Metric, value})
	}
	return samples
}

func (p *prometheus) waitFor(expr string) {
	p.t.Helper()
	p.eventually(expr, func() error {
		if len(p.query(expr)) == 0 {
			return errors.New("no data")
		}
		return nil
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
