package operation

import (
	"context"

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
	if setup.decodes(m) {
		if decoded := call.Decode(m, body); decoded != nil {
			return c.serve(ctx, setup.Setup, decoded)
		}
	}
	return c.forward(ctx, m, body)
}

// decodes reports whether anything depends on what a request of m says.
func (s Setup) decodes(m *method.Method) bool {
	return m.Changes() || s.Chain.Asks(m) || m.Has("volume_id") && (s.Sticky || !m.Node)
}

// forward carries a call as bytes, untracked.
func (c *Core) forward(ctx context.Context, m *method.Method, body []byte) wire.Result {
	traced := c.Observer.Begin(trace.Call{Method: m.Name})
	var result wire.Result
	if m.Changes() {
		result = c.send(ctx, rpc{traced: traced, route: func() wire.Route { return wire.Route{} }, reserved: func(reservation wire.Reservation) wire.Result {
			traced.Enter(trace.AtDriver)
			result := reservation.Call(ctx, m, body)
			c.Deaths.Ended(reservation.Instance(), m, "", result)
			return result
		}})
	} else {
		result = c.Instances.Forward(ctx, m, body, forwarding(traced, ""))
	}
	message := ""
	if !result.OK() {
		message = reporter{secrets: call.SecretsOf(m, body)}.scrub(result.Status.Message())
	}
	traced.End(result.Code(), message)
	return result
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
