package operation

import (
	"context"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// maxMoves bounds how often a call that no instance got is offered to another.
const maxMoves = 16

// rpc is one call that changes state.
type rpc struct {
	route func() wire.Route
	// traced, if set, is told of each wait for an instance.
	traced trace.Operation
	// reserved makes the call once the instance is known.
	reserved func(reservation wire.Reservation) wire.Result
}

// send moves a call on to another instance only while it was provably never sent,
// or when a bypass has taken it from a hung one.
func (c *Core) send(ctx context.Context, r rpc) wire.Result {
	for moves := 0; ; moves++ {
		if r.traced != nil {
			r.traced.Enter(trace.AwaitingDriver)
		}
		reservation, err := c.Instances.Acquire(ctx, r.route())
		if err != nil {
			return unsent(err)
		}
		result := func() wire.Result {
			defer reservation.Release()
			return r.reserved(reservation)
		}()
		if result.Delivery != policy.Delivery_UNSENT && !result.Left || ctx.Err() != nil || moves == maxMoves {
			return result
		}
	}
}

// call sends one RPC on a reservation, and traces it.
func (o *operation) call(ctx context.Context, reservation wire.Reservation, purpose string, m *method.Method, body []byte) wire.Result {
	o.cancelIfUnattended()
	if err := ctx.Err(); err != nil {
		return unsent(err)
	}
	began := time.Now()
	o.instance = reservation.Instance()
	result := reservation.Call(ctx, m, body)
	o.traceSent(purpose, m, o.instance, result, began)
	o.tapeSent(ctx, body, result)
	o.core.Deaths.Ended(o.instance, m, o.VolumeOrName(), result)
	return result
}

// awaitDriver waits until an instance could take the call.
func (o *operation) awaitDriver(ctx context.Context) error {
	o.traced.Enter(trace.AwaitingDriver)
	route := o.route()
	if !o.Method.Changes() {
		route = wire.Route{}
	}
	reservation, err := o.core.Instances.Acquire(ctx, route)
	if err == nil {
		reservation.Release()
	}
	return err
}

// route keeps the volume with the instances that may be working on it.
func (o *operation) route() wire.Route {
	route := wire.Route{Volume: o.volume(), Prefer: o.preferred()}
	if o.Request.VolumeId == "" {
		return route
	}
	for r := range o.core.Book.With(journal.Unsettled, o.Request.VolumeId) {
		route.Doubts = append(append(route.Doubts, r.Doubts...), r.Removing...)
	}
	route.Doubts = slices.DeleteFunc(route.Doubts, o.core.Instances.Gone)
	return route
}

// preferred is the instance that a sticky volume stays with, if any.
func (o *operation) preferred() (id wire.InstanceID) {
	if !o.Sticky || o.Request.VolumeId == "" {
		return ""
	}
	if own := o.known.Record().Success.Instance; o.Method.Node && own != "" && !o.core.Instances.Gone(own) {
		return own
	}
	held := func(r journal.Record) bool {
		return r.Subject != method.Attach && r.Success.Instance != "" && !o.core.Instances.Gone(r.Success.Instance)
	}
	// The stage's instance comes first: it runs the daemon that the publishes use.
	for r := range o.core.Book.With(journal.Staged, o.Request.VolumeId) {
		if held(r) {
			id = r.Success.Instance
		}
	}
	if id != "" {
		return id
	}
	for r := range o.core.Book.Each(o.Request.VolumeId) {
		if held(r) {
			return r.Success.Instance
		}
	}
	return ""
}
