package operation

import (
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/mounts"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/turn"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// undoTimeout is an undo's own deadline: what kubelet gives a teardown.
const undoTimeout = 2 * time.Minute

// undoState is what became of the latest attempt's leftover.
type undoState int

const (
	notUndone undoState = iota
	undone
	undoUnconfirmed
)

// repair does what the policies want done before the first attempt. If that
// fails, the attempt is not made: the driver would answer it with a false OK.
func (o *operation) repair(ctx context.Context) (result wire.Result, failed bool) {
	if o.undoer != "" {
		if o.runUndo(ctx, o.undoer); o.undo == undoUnconfirmed {
			o.recordFailure(policy.Code_UNAVAILABLE) // or a restart would take the undo for unanswered
			return ownError(policy.Code_UNAVAILABLE, "an earlier attempt left something at the path; "+o.undoFailure), true
		}
	}
	if o.restager != "" {
		return o.restage(ctx)
	}
	return result, false
}

func (o *operation) undoIfAsked(ctx context.Context, v verdict) {
	switch {
	case len(v.undo) > 0:
		o.runUndo(ctx, v.undo[0].by.Name)
	case len(v.fail) > 0 && guard.Undo(o.state()) == nil:
		o.runUndo(ctx, v.fail[0].by.Name)
	}
}

// runUndo sends the driver its own teardown, if G4 allows it, and checks the
// mount table afterwards. It is the only place where the broker removes anything.
func (o *operation) runUndo(ctx context.Context, policyName string) {
	defer o.core.undos.Announce(o.undoClaim(turn.Alone)).End()
	refusal := guard.Undo(o.state())
	if refusal != nil {
		o.refused(policyName, chain.Undo, refusal)
		return
	}
	ctx, stop := o.core.bounded(ctx)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, undoTimeout)
	defer cancel()
	o.traced.Enter(trace.Undoing)
	route := func() wire.Route {
		route := o.route()
		route.Prefer = o.instance // it knows what it has made
		return route
	}
	result := o.core.send(ctx, rpc{route: route, leased: func(lease wire.Lease) (result wire.Result) {
		result, refusal = o.sendUndo(ctx, lease)
		return result
	}})
	if refusal != nil {
		o.refused(policyName, chain.Undo, refusal)
		return
	}
	o.confirmUndo(policyName, result)
}

func (o *operation) sendUndo(ctx context.Context, lease wire.Lease) (wire.Result, *guard.Refusal) {
	commit, settle := o.core.recordRemoving(o.records(), lease.Instance())
	err := commit.Wait(writeTimeout)
	// The waits for an instance and the disk take time, so the guard has the last word here.
	o.core.Mounts.Refresh()
	if refusal := guard.Undo(o.state()); refusal != nil || err != nil {
		settle(unsent(context.Canceled))
		// With no delivery, it is not offered to another instance.
		return withMessage(wire.Result{}, policy.Code_UNAVAILABLE, "it was not sent, since the journal cannot be written"), refusal
	}
	o.core.Mounts.LetGo(o.key.Place)
	result := o.call(ctx, lease, "undo", o.Method.Opposite, o.Teardown())
	settle(result)
	return result, nil
}

func (o *operation) undoClaim(group turn.Group) []turn.Claim {
	return []turn.Claim{claim(string(o.key.Subject), o.key.Volume, o.key.Place, group)}
}

// awaitUndo holds back an attempt that took no turn, as under bypass, while an
// undo could still take its mount away after the OK.
func (o *operation) awaitUndo(ctx context.Context) error {
	if o.ordered {
		return nil
	}
	passed, err := o.core.undos.Take(ctx, o.undoClaim(sharing), false)
	if err == nil {
		passed.End()
	}
	return err
}

func (o *operation) confirmUndo(policyName string, result wire.Result) {
	s := o.state()
	if result.OK() && guard.Undone(s) {
		o.undo = undone
		o.core.Book.Note(o.key, func(r *journal.Record) {
			r.Pins, r.Doubts, r.Intent.TargetExisted = journal.Pins{}, nil, s.Place.Content == mounts.Empty
		})
		return
	}
	o.undo, o.undoFailure = undoUnconfirmed, "answered OK, but the path is not clear"
	if !result.OK() {
		o.undoFailure = "failed with " + o.describeError(result)
	}
	o.undoFailure = fmt.Sprintf("policy %q: the undo (%s) %s", policyName, o.Method.Opposite.Name, o.undoFailure)
	o.enforced("undo-unconfirmed", "G4", o.undoFailure)
}
