package operation

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// try makes one attempt.
func (o *operation) try(ctx context.Context) wire.Result {
	o.attempt++
	o.nodes, o.sent, o.undo = nil, o.edits, notUndone
	o.refreshed, o.judgedUnmounted, o.waitedForDisk = false, false, 0
	nodes, pinned := o.nodeIDs()
	if o.sendEach != nil || pinned != "" && o.Method.Teardown() {
		return o.detachEach(ctx, nodes, pinned)
	}
	result := o.sendOnce(ctx)
	switch {
	case result.Code() == policy.Code_NOT_FOUND && pinned != "":
		o.pinUnknown = true
		o.enforced("unpinned", "G7", "the driver no longer knows the node that the attach went to, so it is sent again as planned")
	case result.Code() != policy.Code_ALREADY_EXISTS || o.Method.Kind != policy.Kind_CHANGE:
		return result
	case o.dropEdits():
		o.enforced("unenforced", "G6", "the edited call got ALREADY_EXISTS, so it is sent again unedited; the edits are not in force")
	case o.lostPins():
		o.enforced("repinned", "G6", "a repeat with no record got ALREADY_EXISTS over a read-only mount, so it is sent again read-only")
		o.regaining = true
		defer func() { o.regaining = false }()
	default:
		return result
	}
	return o.sendOnce(ctx)
}

// lostPins reports whether the mount shows pins that the journal has lost.
func (o *operation) lostPins() bool {
	uneditedRepeat := o.Method.SetsUp() && o.history == policy.History_REPEAT && journal.PinsOf(o.sent).IsZero()
	return o.ordered && uneditedRepeat && !guard.LostPins(o.known.State()).IsZero()
}

// dropEdits gives up all edits but a node ID and the pinned ones, and reports
// whether the last request had others.
func (o *operation) dropEdits() bool {
	if o.sent.SizeVT() == 0 {
		return false
	}
	rest := o.sent.CloneVT()
	rest.NodeId = ""
	if journal.PinsOf(rest).Equal(o.known.Recorded().Record.Pins) {
		rest = journal.Pins{}.Into(rest)
	}
	o.edits = &policy.Edits{NodeId: o.edits.GetNodeId()}
	return rest.SizeVT() > 0
}

func (o *operation) sendOnce(ctx context.Context) wire.Result {
	if !o.Method.Changes() {
		began := time.Now()
		o.sent = o.edits
		body := o.Edited(o.sent)
		result := o.core.Instances.Forward(ctx, o.Method, body, forwarding(o.traced, o.preferred()))
		o.traceSent(o.purpose, o.Method, "", result, began)
		o.tapeSent(ctx, body, result)
		if result.OK() && o.Method.Name == policy.NodeGetInfo {
			o.core.nodeID.Store(&call.Reply(o.Method, result.Body).NodeId)
		}
		return result
	}
	return o.core.send(ctx, rpc{traced: o.traced, route: o.route, reserved: func(reservation wire.Reservation) wire.Result {
		if o.Method.SetsUp() {
			return o.setUp(ctx, reservation)
		}
		return o.change(ctx, reservation, o.edits)
	}})
}

// setUp sends a stage, a publish or an attach. Its history and edits are
// settled here, at the last moment, since any wait may have changed them.
func (o *operation) setUp(ctx context.Context, reservation wire.Reservation) wire.Result {
	if err := o.awaitUndo(ctx); err != nil {
		return unsent(err)
	}
	s := o.currentState()
	o.history, o.overMount = o.historyOf(s), s.Path.Mounted
	if o.doubted && !s.InDoubt && o.attempt == 1 && guard.OverLeftover(s, o.history) != nil {
		result := ownError(policy.Code_UNAVAILABLE, "the instance that was running this call has just died and left something at the path")
		result.Delivery = policy.Delivery_LOST // so that it is not moved on; the caller's repeat finds the leftover
		return result
	}
	o.sent = o.withPinnedNode(o.pinned(s))
	settle := o.recordIntent(s, reservation.Instance())
	// From here on no undo starts, but one may have since the first wait. If ctx
	// ends meanwhile, nothing is sent.
	_ = o.awaitUndo(ctx)
	o.traced.Enter(trace.AtDriver)
	result := o.call(ctx, reservation, o.purpose, o.Method, o.Edited(o.sent))
	settle(result)
	return result
}

// pinned returns the edits that G6 gives this attempt.
func (o *operation) pinned(s guard.State) *policy.Edits {
	pins, settled := guard.Pinned(s, o.history)
	if !settled {
		return o.edits
	}
	if o.regaining && pins.IsZero() {
		pins = guard.LostPins(s)
	}
	if o.editor != "" {
		if refusal := guard.Repin(pins, journal.PinsOf(o.edits)); refusal != nil {
			o.refused(o.editor, chain.Edit, refusal)
			o.editor = ""
		}
	}
	return pins.Into(o.edits)
}

func (o *operation) historyOf(s guard.State) policy.History {
	history := guard.History(s)
	if history == policy.History_FIRST && o.unjournaled {
		return policy.History_HISTORY_UNKNOWN
	}
	return history
}

// change sends any other call that changes state.
func (o *operation) change(ctx context.Context, reservation wire.Reservation, edits *policy.Edits) wire.Result {
	o.sent = edits
	o.stopProbes()
	var settle func(wire.Result)
	if o.Method.Creates != "" {
		settle = o.recordCreate()
	} else {
		settle = o.recordTeardown(reservation.Instance(), edits.GetNodeId())
	}
	o.traced.Enter(trace.AtDriver)
	result := o.call(ctx, reservation, o.purpose, o.Method, o.Edited(edits))
	settle(result)
	return result
}
