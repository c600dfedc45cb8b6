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
	metrics *Metrics
	driver  string
	log     *slog.Logger

	mu sync.Mutex
	// policies counts, for each name, the chains that have it.
	policies map[string]int
	refused  map[string]uint64
}

// Observer returns the observer of a driver. No two may have one name at once.
func (m *Metrics) Observer(driver string, log *slog.Logger) *Observer {
	return &Observer{metrics: m, driver: label(driver), log: log, policies: map[string]int{}, refused: map[string]uint64{}}
}

func (o *Observer) counter(s trace.Step) prometheus.Counter {
	m, name, code, mode := o.metrics, label(s.Policy), knownCode(s.Code).String(), "enforce"
	if s.Observed {
		mode = "observe"
	}
	switch s.Kind {
	case trace.Sent:
		return m.attempts.WithLabelValues(o.driver, methodName(s.Method), code, s.Action, strings.ToLower(s.Delivery.String()))
	case trace.Matched:
		return m.matches.WithLabelValues(o.driver, name)
	case trace.Decided:
		return m.decisions.WithLabelValues(o.driver, name, mode, s.Action)
	case trace.Ordered:
		return m.ordered.WithLabelValues(o.driver, name, methodName(s.Method), code)
	case trace.Counted:
		return m.counted.WithLabelValues(o.driver, name, mode, s.Action)
	case trace.Refused:
		return m.refusals.WithLabelValues(o.driver, name, s.Guarantee, s.Action)
	case trace.Broke:
		return m.failures.WithLabelValues(o.driver, name, mode, s.Action)
	case trace.Evicted:
		return m.evictions.WithLabelValues(o.driver, name, s.Action)
	case trace.Hid:
		return m.hidden.WithLabelValues(o.driver, name, code)
	default:
		return m.actions.WithLabelValues(o.driver, s.Guarantee, s.Action)
	}
}

// methodName is the full gRPC name, as in the metrics of the CSI sidecars. All methods that are not in the spec share one.
func methodName(name string) string {
	switch m := method.Find(name); {
	case m != nil:
		return m.Path
	case name == csi.SnapshotMetadata_GetMetadataAllocated_FullMethodName, name == csi.SnapshotMetadata_GetMetadataDelta_FullMethodName:
		return name
	default:
		return "unknown"
	}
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
	op.observer.counter(s).Inc()
	if s.Kind == trace.Ordered { // its decision has been logged
		op.observer.mu.Lock()
		defer op.observer.mu.Unlock()
		op.observer.refused[s.Policy]++
		return
	}
	logStep(op.observer.log, op.call, s)
}

func (op *operation) End(code policy.Code, message string) {
	if op.call.Method != trace.Watch { // which is no call
		op.observer.ended(op.call, code, message, time.Since(op.began))
	}
}

func (o *Observer) ended(c trace.Call, code policy.Code, message string, took time.Duration) {
	o.metrics.operations.WithLabelValues(o.driver, methodName(c.Method), knownCode(code).String()).Observe(took.Seconds())
	logEnd(o.log, c, code, message, took)
}

// Streams returns forward with each call counted. The driver's error text is
// not logged, since nothing has scrubbed it.
func (o *Observer) Streams(forward func(string, grpc.ServerStream) error) func(string, grpc.ServerStream) error {
	return func(path string, stream grpc.ServerStream) error {
		began := time.Now()
		err := forward(path, stream)
		o.ended(trace.Call{Method: path}, policy.Code(knownCode(status.Code(err))), "", time.Since(began)) //nolint:gosec // at most 16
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

// KeepSeries keeps the series of these policies until release is called. They go
// with the last release, so that renamed policies do not pile up.
func (o *Observer) KeepSeries(policyNames []string) (release func()) {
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
			}
		}
	}
}

// Close drops the driver's series. No operation may be running.
func (o *Observer) Close() { o.metrics.forget(prometheus.Labels{driverLabel: o.driver}) }
