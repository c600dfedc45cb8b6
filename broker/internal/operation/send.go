package operation

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// maxMoves bounds how often a call that no instance got is offered to another.
const maxMoves = 16

// rpc is one call that changes state.
type rpc struct {
	method *method.Method
	body   []byte
	route  func() wire.Route
	// leased, if set, runs in place of the plain call once the instance is known.
	leased func(lease wire.Lease) wire.Result
}

// send moves a call on to another instance only while it was provably never sent.
func (c *Core) send(ctx context.Context, r rpc) wire.Result {
	if r.leased == nil {
		r.leased = func(lease wire.Lease) wire.Result { return lease.Call(ctx, r.method, r.body) }
	}
	for moves := 0; ; moves++ {
		lease, err := c.Instances.Acquire(ctx, r.route())
		if err != nil {
			return unsent(err)
		}
		result := func() wire.Result {
			defer lease.Release()
			return r.leased(lease)
		}()
		if result.Delivery != policy.Delivery_UNSENT || ctx.Err() != nil || moves == maxMoves {
			return result
		}
	}
}

// call sends one RPC on a lease, and traces it.
func (o *operation) call(ctx context.Context, lease wire.Lease, purpose string, m *method.Method, body []byte) wire.Result {
	if err := ctx.Err(); err != nil {
		return unsent(err)
	}
	began := time.Now()
	o.instance = lease.Instance()
	result := lease.Call(ctx, m, body)
	o.traceSent(purpose, m, o.instance, result, began)
	return result
}

// awaitDriver waits until an instance could take the call.
func (o *operation) awaitDriver(ctx context.Context) error {
	o.traced.Enter(trace.AwaitingDriver)
	route := o.route()
	if !o.Method.Changes() {
		route = wire.Route{}
	}
	lease, err := o.core.Instances.Acquire(ctx, route)
	if err == nil {
		lease.Release()
	}
	return err
}
