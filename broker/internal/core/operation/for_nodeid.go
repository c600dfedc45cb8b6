package operation

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// nodeIDs returns those that the plan sends an attach or a detach to, and the one that the attach went to
// if that is another. This one is pinned, whatever has become of the policy that chose it (G7).
func (o *operation) nodeIDs() (planned []string, pinned string) {
	if o.Method.Subject != method.Attach {
		return nil, ""
	}
	if planned = o.sendEach.GetNodeIds(); len(planned) == 0 {
		planned = []string{cmp.Or(o.edits.GetNodeId(), o.Request.NodeId)}
	}
	if as := o.known.Record().AttachedAs; !o.pinUnknown && !slices.Contains(planned, as) {
		pinned = as
	}
	return planned, pinned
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

// withPinnedNode sends a repeated attach where the first went.
func (o *operation) withPinnedNode(edits *policy.Edits) *policy.Edits {
	if _, pinned := o.nodeIDs(); pinned != "" {
		return call.Merge(edits, &policy.Edits{NodeId: pinned})
	}
	return edits
}

// detachEach sends a detach under each node ID in turn. It is done when one got
// OK and the others OK or a tolerated code; otherwise the first error that is
// not tolerated stands, or else the first of all.
func (o *operation) detachEach(ctx context.Context, nodes []string, pinned string) wire.Result {
	if pinned != "" {
		nodes = append(slices.Clip(nodes), pinned)
		o.enforced("pinned", "G7", fmt.Sprintf("the attach went to node %q, so the detach goes there too", pinned))
	}
	// The driver has refused the caller's ID before, with whatever code, and only the pinned one holds the volume.
	onlyPinned := pinned != "" && o.sendEach == nil && !o.known.Recorded().InDoubt
	var done, failed, tolerated []wire.Result
	for _, node := range nodes {
		result := o.core.send(ctx, rpc{traced: o.traced, route: o.route, reserved: func(reservation wire.Reservation) wire.Result {
			return o.change(ctx, reservation, call.Merge(o.edits, &policy.Edits{NodeId: node}))
		}})
		o.nodes = append(o.nodes, &policy.NodeOutcome{NodeId: node, Code: result.Code(), Message: result.Status.Message()})
		switch code := result.Code(); {
		case result.OK():
			done = append(done, result)
		case !code.Final():
			// It may still be at work, and must not be hidden behind a final error.
			return result
		case slices.Contains(o.sendEach.GetTolerate(), code), node == pinned && code == policy.Code_NOT_FOUND, node != pinned && onlyPinned:
			tolerated = append(tolerated, result)
		default:
			failed = append(failed, result)
		}
	}
	return slices.Concat(failed, done, tolerated)[0]
}
