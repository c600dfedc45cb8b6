// Package telemetry turns what the broker does into log lines, Prometheus
// metrics and health checks. Every label's values come from a fixed set or
// from the config in force.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/csiward/csiward/broker/internal/ops/report"
)

const (
	driverLabel = "driver_name"
	methodLabel = "method_name"
	codeLabel   = "grpc_status_code"
	policyLabel = "policy"
)

// Metrics is one broker's metrics.
type Metrics struct {
	registry *prometheus.Registry
	status   func() report.Status

	operations                                                        *prometheus.HistogramVec
	attempts, matches, decisions, refusals, actions, hidden, failures *prometheus.CounterVec
	reloads, counted, evictions, ordered                              *prometheus.CounterVec
	droppedLines                                                      prometheus.Counter
}

// New returns metrics whose gauges are read from status at each scrape.
func New(status func() report.Status) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), status: status}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		m.registry.MustRegister(vec)
		return vec
	}
	m.operations = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "csiward_operations_seconds",
		Help: "How long operations took, with all their attempts, by the code that the caller got.",
		// Those of the CSI sidecars, so that one dashboard fits both.
		Buckets: []float64{.1, .25, .5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300, 600},
	}, []string{driverLabel, methodLabel, codeLabel})
	m.attempts = counter("csiward_attempts_total", "Calls to the driver.", driverLabel, methodLabel, codeLabel, "purpose", "delivery")
	m.matches = counter("csiward_policy_matches_total", "Operations that a policy was asked about.", driverLabel, policyLabel)
	m.decisions = counter("csiward_decisions_total", "Decisions of policies.", driverLabel, policyLabel, "mode", "action")
	m.ordered = counter("csiward_refused_calls_total", "Calls that a rule or a module has refused as an order.", driverLabel, policyLabel, methodLabel, codeLabel)
	m.counted = counter("csiward_policy_events_total", "Events that a policy counts itself, under the names in its manifest.", driverLabel, policyLabel, "mode", "counter")
	m.refusals = counter("csiward_guard_refusals_total", "Parts of decisions that the core dropped.", driverLabel, policyLabel, "guarantee", "action")
	m.actions = counter("csiward_guard_actions_total", "Times that the core acted by itself to keep a guarantee.", driverLabel, "guarantee", "action")
	m.hidden = counter("csiward_hidden_errors_total", "Errors of the driver that the caller heard as OK.", driverLabel, policyLabel, codeLabel)
	m.failures = counter("csiward_module_failures_total", "Decisions that a module failed to make.", driverLabel, policyLabel, "mode", "action")
	m.evictions = counter("csiward_evictions_total", "Evictions that were asked of the API server: evicted, blocked by a disruption budget, or failed; and those that were only observed.", driverLabel, policyLabel, "result")
	m.droppedLines = counter("csiward_log_dropped_total", "Log lines that could not be written.").WithLabelValues()
	m.reloads = counter("csiward_reloads_total", "Reloads of the config.", "result")
	m.reloads.WithLabelValues("applied")
	m.reloads.WithLabelValues("rejected")
	m.registry.MustRegister(m.operations, gauges{status},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Reloaded counts a reload.
func (m *Metrics) Reloaded(applied bool) {
	result := "rejected"
	if applied {
		result = "applied"
	}
	m.reloads.WithLabelValues(result).Inc()
}

// forget drops the series that have all these labels.
func (m *Metrics) forget(labels prometheus.Labels) {
	m.operations.DeletePartialMatch(labels)
	for _, vec := range []*prometheus.CounterVec{m.attempts, m.matches, m.decisions, m.counted, m.refusals, m.actions, m.hidden, m.failures, m.evictions, m.ordered} {
		vec.DeletePartialMatch(labels)
	}
}
