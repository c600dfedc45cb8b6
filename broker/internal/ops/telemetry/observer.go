package telemetry

import (
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// Observer logs and counts one driver's operations. It is a trace.Observer.
type Observer struct {
	metrics    *Metrics
	driver     string
	log        *slog.Logger
	operations *memo[outcome, prometheus.Observer]
	steps      *memo[stepLabels, prometheus.Counter]

	mu sync.Mutex
	// policies counts, for each name, the chains that hold it.
	policies map[string]int
	refused  map[string]uint64
}

type outcome struct {
	method string
	code   codes.Code
}

// stepLabels is the part of a step that is fit for labels.
type stepLabels struct {
	kind                              trace.Kind
	policy, action, guarantee, method string
	observed                          bool
	delivery                          policy.Delivery
	code                              codes.Code
}

// Observer returns the observer of a driver. No two may have one name at once.
func (m *Metrics) Observer(driver string, log *slog.Logger) *Observer {
	o := &Observer{metrics: m, driver: label(driver), log: log, policies: map[string]int{}, refused: map[string]uint64{}}
	o.steps = newMemo(o.counter)
	o.operations = newMemo(func(k outcome) prometheus.Observer {
		return m.operations.WithLabelValues(o.driver, methodName(k.method), k.code.String())
	})
	return o
}

func (o *Observer) counter(s stepLabels) prometheus.Counter {
	m, mode := o.metrics, "enforce"
	if s.observed {
		mode = "observe"
	}
	switch s.kind {
	case trace.Sent:
		return m.attempts.WithLabelValues(o.driver, methodName(s.method), s.code.String(), s.action, strings.ToLower(s.delivery.String()))
	case trace.Matched:
		return m.matches.WithLabelValues(o.driver, label(s.policy))
	case trace.Decided:
		return m.decisions.WithLabelValues(o.driver, label(s.policy), mode, s.action)
	case trace.Ordered:
		return m.ordered.WithLabelValues(o.driver, label(s.policy), methodName(s.method), s.code.String())
	case trace.Counted:
		return m.counted.WithLabelValues(o.driver, label(s.policy), mode, s.action)
	case trace.Refused:
		return m.refusals.WithLabelValues(o.driver, label(s.policy), s.guarantee, s.action)
	case trace.Broke:
		return m.failures.WithLabelValues(o.driver, label(s.policy), mode, s.action)
	case trace.Evicted:
		return m.evictions.WithLabelValues(o.driver, label(s.policy), s.action)
	case trace.Hid:
		return m.hidden.WithLabelValues(o.driver, label(s.policy), s.code.String())
	default:
		return m.actions.WithLabelValues(o.driver, s.guarantee, s.action)
	}
}

// unknownMethod stands for every method that is not in the CSI spec.
const unknownMethod = "unknown"

// methodName is the full gRPC name, as in the metrics of the CSI sidecars.
func methodName(name string) string {
	if m := method.Find(name); m != nil {
		return m.Path
	}
	return streamName(name)
}

func streamName(path string) string {
	if path == csi.SnapshotMetadata_GetMetadataAllocated_FullMethodName || path == csi.SnapshotMetadata_GetMetadataDelta_FullMethodName {
		return path
	}
	return unknownMethod
}

// knownCode bounds the label: a driver can send any number as its code.
func knownCode[C policy.Code | codes.Code](code C) codes.Code {
	if known := codes.Code(code); known <= codes.Unauthenticated {
		return known
	}
	return codes.Unknown
}

type operation struct {
	observer *Observer
	call     trace.Call
	began    time.Time
}

// Begin starts the clock of an operation.
func (o *Observer) Begin(c trace.Call) trace.Operation {
	return &operation{observer: o, call: c, began: time.Now()}
}

func (*operation) Enter(trace.State) {}

func (op *operation) Step(s trace.Step) {
	op.observer.steps.get(stepLabels{
		kind: s.Kind, policy: s.Policy, action: s.Action, guarantee: s.Guarantee, method: s.Method,
		observed: s.Observed, delivery: s.Delivery, code: knownCode(s.Code),
	}).Inc()
	if s.Kind == trace.Ordered { // its decision has been logged
		op.observer.mu.Lock()
		defer op.observer.mu.Unlock()
		op.observer.refused[s.Policy]++
		return
	}
	logStep(op.observer.log, op.call, s)
}

func (op *operation) End(code policy.Code, message string) {
	if op.call.Method == trace.Watch {
		return // it is no call
	}
	took := time.Since(op.began)
	op.observer.operations.get(outcome{op.call.Method, knownCode(code)}).Observe(took.Seconds())
	logEnd(op.observer.log, op.call, code, message, took)
}

// Streams returns forward with each call counted. The driver's error text is
// not logged, since nothing has scrubbed it.
func (o *Observer) Streams(forward func(string, grpc.ServerStream) error) func(string, grpc.ServerStream) error {
	return func(path string, stream grpc.ServerStream) error {
		began := time.Now()
		err := forward(path, stream)
		code, took := knownCode(status.Code(err)), time.Since(began)
		o.operations.get(outcome{streamName(path), code}).Observe(took.Seconds())
		logEnd(o.log, trace.Call{Method: path}, policy.Code(code), "", took) //nolint:gosec // at most 16
		return err
	}
}

// Counts returns how many operations the policy has been asked about, and how many it has refused as an order.
func (o *Observer) Counts(policyName string) (matches, refused uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var m dto.Metric
	if o.policies[policyName] == 0 || o.metrics.matches.WithLabelValues(o.driver, label(policyName)).Write(&m) != nil {
		return 0, 0
	}
	return uint64(m.GetCounter().GetValue()), o.refused[policyName]
}

// Hold keeps the series of these policies until release is called. They go
// with the last hold, so that renamed policies do not pile up.
func (o *Observer) Hold(policyNames []string) (release func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, name := range policyNames {
		o.policies[name]++
		o.metrics.matches.WithLabelValues(o.driver, label(name))
	}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		for _, name := range policyNames {
			if o.policies[name]--; o.policies[name] == 0 {
				delete(o.policies, name)
				delete(o.refused, name)
				o.metrics.forget(prometheus.Labels{driverLabel: o.driver, policyLabel: label(name)})
				o.steps.reset()
			}
		}
	}
}

// Close drops the driver's series. No operation may be running.
func (o *Observer) Close() { o.metrics.forget(prometheus.Labels{driverLabel: o.driver}) }
