package operation

import (
	"context"
	"errors"
	"slices"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/core/turn"
)

func (o *operation) takeTurn(ctx context.Context) error {
	o.stopProbes()
	claims := claimsOf(o.Call)
	if len(claims) == 0 {
		return nil
	}
	if o.ordered {
		if err := o.awaitTurn(ctx, claims); !errors.Is(err, errFreed) {
			if err == nil && o.Method.Teardown() {
				o.awaitProbes(ctx)
			}
			return err
		}
		o.ordered = false
	}
	o.turn = o.core.turns.Announce(claims)
	o.core.flights.CancelOpposites(o.flightSubject())
	return nil
}

// awaitTurn ends with errFreed once no policy enforces for the volume.
func (o *operation) awaitTurn(ctx context.Context, claims []turn.Claim) (err error) {
	o.traced.Enter(trace.AwaitingTurn)
	opposed, arrived := o.core.flights.Arrive(o.flightSubject())
	defer arrived()
	volume := o.Request.VolumeId
	held, done := o.core.holds.while(ctx, func() bool { return o.core.chain.Load().Enforcing(volume) })
	defer done()
	if o.turn, err = o.core.turns.Take(held, claims, opposed); err != nil && freed(held) {
		return errFreed
	}
	if err == nil && o.Method.Teardown() {
		// The call that it waited for may have made the record that it matches on.
		o.Request = withRecord(o.Redacted(), o.known.Record())
	}
	return err
}

// widenForNodes takes the turns of the other node IDs that the plan sends to.
func (o *operation) widenForNodes(ctx context.Context) error {
	nodes, pinned := o.nodeIDs()
	if pinned != "" {
		nodes = append(slices.Clip(nodes), pinned)
	}
	if !o.ordered || !slices.ContainsFunc(nodes, func(node string) bool { return node != o.Request.NodeId }) {
		return nil
	}
	o.traced.Enter(trace.AwaitingTurn)
	return o.turn.Widen(ctx, attachClaims(o.Request.VolumeId, nodes...))
}

// admit waits for all that comes before an attempt: the turns of other node
// IDs, then the queues. In that order no slot is held while a turn is awaited.
func (o *operation) admit(ctx context.Context) (leave func(), err error) {
	if err := o.widenForNodes(ctx); err != nil {
		return nil, err
	}
	if len(o.queues) == 0 {
		return func() {}, nil
	}
	o.traced.Enter(trace.Queued)
	return o.core.queues.Enter(ctx, o.queues, o.priority)
}

// stopProbes kills the probes that would keep a teardown's mount busy.
func (o *operation) stopProbes() {
	if o.SeesMounts && o.Method.Teardown() && o.Method.Node {
		o.core.Mounts.StopProbes(o.known.Key.Location)
	}
}

// awaitProbes waits while a probe that the kernel will not let die may still get a slow
// answer, since the driver's unmount would fail with EBUSY. A bypass ends the wait.
func (o *operation) awaitProbes(ctx context.Context) {
	for held := o.SeesMounts && o.Method.Node; held && ctx.Err() == nil && o.core.chain.Load().Enforcing(o.Request.VolumeId); {
		held = o.core.Mounts.StopProbes(o.known.Key.Location)
	}
}
