package operation

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// Unary runs one call. It returns when the operation ends, which for an undo or
// under a schedule can be well after ctx has.
func (c *Core) Unary(ctx context.Context, m *method.Method, body []byte) wire.Result {
	setup := c.enter()
	defer c.leave(setup)
	if m.Kind != policy.Kind_IDENTITY {
		c.Budget.Count()
	}
	if m.Name == policy.NodeGetInfo {
		if err := c.admitCaller(ctx); err != nil {
			return unsent(err)
		}
	}
	if result, broken := c.brokenPromise(ctx, setup.Setup, m); broken {
		return result
	}
	switch {
	case setup.decodes(m):
		if decoded := call.Decode(m, body); decoded != nil {
			return c.serve(ctx, setup.Setup, decoded, nil)
		}
	case setup.Chain.Asks(m) || setup.Sticky && m.Has("volume_id"):
		return c.relay(ctx, setup.Setup, m, body)
	}
	return c.forward(ctx, m, body)
}

// decodes reports whether a call of m needs an operation from its start, even if it succeeds.
func (s Setup) decodes(m *method.Method) bool {
	// A read at the controller waits for a delete of its volume (G2).
	takesTurn := !m.Node && (m.Has("volume_id") || s.Chain.Asks(m) && m.Has("source_volume_id"))
	// A policy's answer to a failed NodeGetInfo is held to the node ID in the last reply.
	keepsReply := m.Name == policy.NodeGetInfo && s.Chain.Asks(m)
	return m.Changes() || takesTurn || keepsReply || s.Chain.NeedsRequest(m)
}

// relayed is the first attempt of a call, which failed before the call had an operation.
type relayed struct {
	traced trace.Operation
	began  time.Time
	result wire.Result
}

// relay carries a call that changes nothing, and that needs an operation only if it fails. Until then
// only the names of its volume and paths are read, to route it and to show it while it runs.
func (c *Core) relay(ctx context.Context, setup Setup, m *method.Method, body []byte) wire.Result {
	c.sweepIfDue()
	names := call.Names(m, body)
	about := traceCall(m, names)
	about.Relayed = true
	r, began := reporter{traced: c.Observer.Begin(about)}, time.Now()
	result, decoded := panicked, (*call.Call)(nil)
	defer func() {
		if decoded == nil {
			endUndecoded(r.traced, m, body, result)
		}
	}()
	result = c.Instances.Forward(ctx, m, body, forwarding(r.traced, c.stickyInstance(setup, names.VolumeId)))
	if result.OK() {
		r.traceMatches(setup.Chain.Select(m, names))
		r.traceSent("attempt", m, "", result, began)
	} else if decoded = call.Decode(m, body); decoded != nil {
		return c.serve(ctx, setup, decoded, &relayed{r.traced, began, result})
	}
	return result
}

// prepareUnlessRelayed asks no policy about a call that has been sent already, not even one that a reload has brought since.
func (o *operation) prepareUnlessRelayed(ctx context.Context) (leave func(), early *ending) {
	if o.relayed == nil {
		return o.prepare(ctx)
	}
	o.traceMatches(o.links)
	return func() {}, nil
}

func (r reporter) traceMatches(links []*chain.Link) {
	for _, l := range links {
		r.traced.Step(trace.Step{Kind: trace.Matched, Policy: l.Name, Observed: l.Observe})
	}
}

// forward carries a call that is malformed, or that no policy asks about and any instance can take.
func (c *Core) forward(ctx context.Context, m *method.Method, body []byte) (result wire.Result) {
	traced, result := c.Observer.Begin(trace.Call{Method: m.Name}), panicked
	defer func() { endUndecoded(traced, m, body, result) }()
	if !m.Changes() {
		return c.Instances.Forward(ctx, m, body, forwarding(traced, ""))
	}
	return c.send(ctx, rpc{traced: traced, route: func() wire.Route { return wire.Route{} }, reserved: func(reservation wire.Reservation) wire.Result {
		traced.Enter(trace.AtDriver)
		result := reservation.Call(ctx, m, body)
		c.Deaths.Ended(reservation.Instance(), m, "", result)
		return result
	}})
}

func endUndecoded(traced trace.Operation, m *method.Method, body []byte, result wire.Result) {
	message := ""
	if !result.OK() {
		message = reporter{secrets: call.SecretsOf(m, body)}.scrub(result.Status.Message())
	}
	traced.End(result.Code(), message)
}

// forwarding keeps the state of a call that changes nothing true while its driver is away.
func forwarding(traced trace.Operation, prefer wire.InstanceID) wire.Forwarding {
	return wire.Forwarding{Prefer: prefer, Waiting: func(waiting bool) {
		if waiting {
			traced.Enter(trace.AwaitingDriver)
		} else {
			traced.Enter(trace.AtDriver)
		}
	}}
}
