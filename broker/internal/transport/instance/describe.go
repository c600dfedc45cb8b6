package instance

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// requiredCallLimit bounds a call that an instance must answer to be of use, and
	// optionalCallLimit one that the broker can do without.
	requiredCallLimit = 30 * time.Second
	optionalCallLimit = 3 * time.Second
	// An instance's first work waits this long for a capability call, and
	// shortWait for those that follow one that took longer.
	capabilityWait = time.Second
	shortWait      = 200 * time.Millisecond
)

// description is what an instance said of itself. It never changes.
type description struct {
	driver  *policy.Driver
	answers map[*method.Method]answer
}

type answer struct {
	result wire.Result
	// cacheable is false for an error that may be temporary. Callers' calls are then forwarded.
	cacheable bool
	// capabilities are sorted. Without an answer they are the last that any instance gave.
	capabilities []string
}

// describe reads the plugin info, once for each connection, and asks for the capabilities.
// It does not wait long for those: on a node, the controller's may hang, and nobody needs them.
func (s *Set) describe(c *connection) error {
	if s.descriptionOf(c) != nil {
		return nil
	}
	m := method.Find(policy.GetPluginInfo)
	result := c.askWithin(c.ctx, m, requiredCallLimit)
	if result.Status.Code() == codes.Unimplemented {
		return refusal("it does not implement GetPluginInfo, so it is not a CSI driver")
	}
	var info csi.GetPluginInfoResponse
	if err := decode(m, result, &info); err != nil {
		return err
	}
	d := &description{
		driver:  &policy.Driver{Name: info.GetName(), Version: info.GetVendorVersion()},
		answers: map[*method.Method]answer{m: {result: result, cacheable: true}},
	}
	calls := []*method.Method{
		method.Find(policy.GetPluginCapabilities), method.Find(policy.ControllerGetCapabilities),
		method.Find(policy.GroupControllerGetCapabilities), method.Find(policy.NodeGetCapabilities),
	}
	unknown := wire.Result{
		Status:   status.New(codes.Unavailable, "csiward: no instance of the driver is connected, and its answer is not known"),
		Delivery: policy.Delivery_UNSENT,
	}
	s.update(func() {
		for _, m := range calls {
			d.answers[m] = answer{capabilities: s.announced[m]}
			d = d.with(m, unknown)
		}
		c.description = d
	})
	patience := capabilityWait
	// One by one, so that a crash is blamed on the right call.
	for _, m := range calls {
		tried := make(chan struct{})
		s.workers.Go(func() { s.learnCapabilities(c, m, sync.OnceFunc(func() { close(tried) })) })
		if !wait.ClosesWithin(tried, patience) {
			patience = shortWait
		}
		if !c.usable() {
			return fmt.Errorf("its connection ended during %s", m.Name)
		}
	}
	return nil
}

func (s *Set) descriptionOf(c *connection) *description {
	s.mu.Lock()
	defer s.mu.Unlock()
	return c.description
}

// learnCapabilities asks again while a service that the driver offers answers that it is
// not ready. It never repeats a call that hung, since each would stay in the driver.
func (s *Set) learnCapabilities(c *connection, m *method.Method, tried func()) {
	defer tried()
	for backoff := wait.Backoff(0); !s.descriptionOf(c).answers[m].cacheable; {
		result := s.askCapabilities(c, m)
		if result.Delivery != policy.Delivery_ANSWERED {
			return
		}
		s.update(func() { c.keep(m, result) })
		tried()
		if !transient(result) || !s.descriptionOf(c).offers(m) || wait.Sleep(c.ctx, backoff.Next(shortWait, time.Minute)) != nil {
			return
		}
	}
}

// keep notes the result of a capability call, unless there is a copy already. It needs Set.mu.
func (c *connection) keep(m *method.Method, result wire.Result) {
	if !c.description.answers[m].cacheable {
		result.Header, result.Trailer = maps.Clone(result.Header), maps.Clone(result.Trailer)
		c.description = c.description.with(m, result)
	}
}

// offers is false for a service that GetPluginCapabilities does not list.
func (d *description) offers(m *method.Method) bool {
	has := func(service csi.PluginCapability_Service_Type) bool {
		return slices.Contains(d.driver.GetPluginCapabilities(), service.String())
	}
	switch m.Name {
	case policy.ControllerGetCapabilities:
		return has(csi.PluginCapability_Service_CONTROLLER_SERVICE)
	case policy.GroupControllerGetCapabilities:
		return has(csi.PluginCapability_Service_GROUP_CONTROLLER_SERVICE)
	default:
		return true
	}
}

// with returns a copy that has this result of a capability call.
func (d *description) with(m *method.Method, result wire.Result) *description {
	a := answer{result: result, cacheable: result.Status.Code() == codes.Unimplemented}
	if !a.cacheable {
		a.capabilities = d.answers[m].capabilities
	}
	if reply := m.NewReply(); decode(m, result, reply) == nil {
		a.cacheable, a.capabilities = true, call.Capabilities(reply)
	}
	answers := maps.Clone(d.answers)
	answers[m] = a
	of := func(name string) []string { return answers[method.Find(name)].capabilities }
	return &description{answers: answers, driver: &policy.Driver{
		Name: d.driver.GetName(), Version: d.driver.GetVersion(),
		PluginCapabilities:          of(policy.GetPluginCapabilities),
		ControllerCapabilities:      of(policy.ControllerGetCapabilities),
		GroupControllerCapabilities: of(policy.GroupControllerGetCapabilities),
		NodeCapabilities:            of(policy.NodeGetCapabilities),
	}}
}

// ask sends a call of the broker's own, with an empty request. It ends when the connection
// takes no new calls, so that it never holds up a driver that is stopping.
func (c *connection) ask(ctx context.Context, m *method.Method) wire.Result {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	return c.call(ctx, m, nil)
}

func (c *connection) askWithin(ctx context.Context, m *method.Method, limit time.Duration) wire.Result {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return c.ask(ctx, m)
}

func transient(result wire.Result) bool {
	return slices.Contains([]codes.Code{
		codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted,
	}, result.Status.Code())
}

func decode(m *method.Method, result wire.Result, reply proto.Message) error {
	if !result.OK() {
		return fmt.Errorf("%s failed with %s: %.300q", m.Name, result.Status.Code(), result.Status.Message())
	}
	if err := proto.Unmarshal(result.Body, reply); err != nil {
		return fmt.Errorf("its reply to %s is malformed: %w", m.Name, err)
	}
	return nil
}
