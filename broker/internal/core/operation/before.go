package operation

import (
	"context"
	"slices"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/queue"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// prepare makes the plan and waits until its first attempt may start. A bypass, a reload or
// the end of a suspicion meanwhile starts it over, under the policies that then apply.
func (o *operation) prepare(ctx context.Context) (leave func(), result wire.Result, ended bool) {
	for {
		o.adoptCurrentChain()
		o.plan = plan{}
		held, done := o.whileChainStands(ctx)
		var err error
		if result, ended = o.before(held); !ended {
			var waited func()
			held, waited = o.whileSuspected(held)
			if err = o.awaitDelay(held); err == nil {
				o.awaitDevices(held)
				leave, err = o.admit(held)
			}
			waited()
		}
		done()
		switch {
		case ended && (result.OK() || !freed(held)):
			return nil, o.ensureNonFinal(result), true
		case !freed(held) && err != nil:
			return nil, unsent(err), true
		case !freed(held):
			return leave, result, false
		case !ended && err == nil:
			leave()
		}
	}
}

func (o *operation) awaitDelay(ctx context.Context) error {
	if o.delay == 0 {
		return nil
	}
	o.traced.Enter(trace.Queued)
	return o.core.Sleep(ctx, o.delay)
}

// before asks the policies in order, and makes the plan. The first rejection or
// answer ends the operation.
func (o *operation) before(ctx context.Context) (result wire.Result, ended bool) {
	for _, l := range o.links {
		o.traced.Step(trace.Step{Kind: trace.Matched, Policy: l.Name, Observed: l.Observe})
	}
	asked := o.askedAt(chain.Before)
	if len(asked) == 0 {
		return result, false
	}
	if o.ordered && o.Method.SetsUp() && o.known.Recorded().InDoubt {
		// If the instance has died, the policies should hear of its leftover and not of a doubt.
		if err := o.awaitDriver(ctx); err != nil {
			return unsent(err), true
		}
		o.doubted = o.known.Recorded().InDoubt
	}
	if o.setsUpPath() && o.known.Record().Exists() {
		o.currentState()
	}
	o.traced.Enter(trace.Deciding)
	q := question{at: chain.Before}
	q.deadline, _ = ctx.Deadline()
	q.facts = o.newFacts(ctx, nil, q.deadline)
	for _, l := range asked {
		d, err := o.ask(ctx, l, q)
		switch {
		case ctx.Err() != nil:
			return unsent(ctx.Err()), true
		case err != nil:
			return ownError(policy.Code_UNAVAILABLE, o.brokenText(l, err)), true
		case d != nil:
			if result, ended := o.carryOut(ctx, l, d); ended {
				return result, true
			}
		}
	}
	return result, false
}

func (o *operation) carryOut(ctx context.Context, l *chain.Link, d *policy.Decision) (result wire.Result, ended bool) {
	if d.Answer != nil {
		if result, ok := o.answer(ctx, l, d.Answer); ok {
			return result, true
		}
	}
	if restaging := d.Restage && o.planRestage(ctx, l, d); d.Reject != nil && !restaging &&
		o.allowed(l, chain.Reject, guard.AbandonsCreate(o.known.Recorded(), d.Reject.Code)) {
		return o.reject(l, d), true
	}
	if d.Undo && o.allowed(l, chain.Undo, guard.Undo(o.known.State())) {
		o.undoer = decided{l, d}
	}
	o.planEdits(l, d.Edit)
	o.planSendEach(l, d.SendEach)
	o.planSchedule(l, d.Schedule)
	if o.Method.Changes() && guard.Delays(d) && d.Ground == policy.Ground_SUSPICION {
		o.suspecter = decided{l, d}
	}
	return result, false
}

// answer gives the caller a policy's OK, if G5 allows it.
func (o *operation) answer(ctx context.Context, l *chain.Link, a *policy.Answer) (wire.Result, bool) {
	s, proof := o.known.State(), guard.Proof{Arguments: o.Arguments(), Health: policy.Health_HEALTHY}
	if o.Method.Name == policy.DeleteVolume {
		// Its OK ends the records of the volume's attachments, and their doubts with them.
		s.InDoubt = slices.ContainsFunc(o.known.RecordsOf(o.Request.VolumeId, method.Attach), o.known.InDoubt)
	}
	refusal := guard.Answer(s, l.Grants, proof)
	if refusal == nil && o.Method.SetsUp() {
		// The probe comes last because it starts a process. It takes time, so the state is read again.
		proof.Health = o.probeFor(ctx, s.Path, mounts.Ask{Limit: guard.ProbeLimit(l.ProbeMs), Since: o.began}).Health
		refusal = guard.Answer(o.known.State(), l.Grants, proof)
	}
	if !o.allowed(l, chain.Answer, refusal) {
		return wire.Result{}, false
	}
	switch {
	case o.Method.SetsUp():
		_ = o.await(o.core.Book.Flush(o.known.Key)) // as for the driver's own OK
		return wire.Result{}, true
	case o.Method.Changes():
		o.recordRemoval()
		return wire.Result{}, true
	}
	body, err := call.Answer(o.Method, a)
	if err != nil && o.broke(l, err) != nil {
		return ownError(policy.Code_UNAVAILABLE, o.brokenText(l, err)), true
	}
	driver := guard.Identity{Name: o.core.Instances.Driver().GetName(), NodeID: *o.core.nodeID.Load()}
	return wire.Result{Body: body}, err == nil && o.allowed(l, chain.Answer, guard.KeepsIdentity(o.Method, body, driver))
}

func (o *operation) reject(l *chain.Link, d *policy.Decision) wire.Result {
	code := d.Reject.Code
	if !o.allowed(l, chain.Reject, guard.Reject(o.known.State(), l.Grants, code)) {
		code = policy.Code_UNAVAILABLE
	}
	if l.Own && d.Ground == policy.Ground_ORDER {
		o.traced.Step(trace.Step{Kind: trace.Ordered, Policy: l.Name, Method: o.Method.Name, Code: code})
	}
	return ownError(code, o.policyText(l, d, d.Reject))
}

// planEdits reports whether any of the edits was allowed.
func (o *operation) planEdits(l *chain.Link, asked *policy.Edits) bool {
	if asked.SizeVT() == 0 {
		return false
	}
	edits, refusals := guard.Edits(o.Method, o.core.Instances.Driver(), l.Grants, asked)
	for _, refusal := range refusals {
		o.allowed(l, chain.Edit, refusal)
	}
	if !journal.PinsOf(edits).IsZero() {
		o.editor = l.Name
	}
	if o.verifier == nil && o.SeesMounts && (edits.Readonly || slices.Contains(edits.AddMountFlags, "ro")) {
		o.verifier = l.Verifier()
	}
	o.edits = call.Merge(o.edits, edits)
	return edits.SizeVT() > 0
}

func (o *operation) planSendEach(l *chain.Link, each *policy.SendEach) bool {
	if each == nil || !o.allowed(l, chain.SendEach, guard.SendEach(o.Method, o.Request.NodeId, l.Grants, each)) {
		return false
	}
	o.sendEach = each
	return true
}

func (o *operation) planSchedule(l *chain.Link, s *policy.Schedule) {
	if s == nil {
		return
	}
	outlive, refusal := guard.Schedule(o.Method, s)
	if !o.allowed(l, chain.Schedule, refusal) {
		return
	}
	if outlive > 0 {
		o.outlive, o.outlivers = max(o.outlive, outlive), append(o.outlivers, l)
	}
	o.planExtras(s)
	o.priority, o.delay = max(o.priority, int(s.Priority)), max(o.delay, guard.Delay(s))
	for _, q := range s.Queues {
		o.queues = append(o.queues, queue.Need{
			Key:         queue.Key{Policy: l.Name, Name: q.Key},
			Concurrency: int(q.Concurrency), Reserved: int(q.Reserved), PerSecond: q.PerSecond, Slot: guard.Slot(q),
		})
	}
}
