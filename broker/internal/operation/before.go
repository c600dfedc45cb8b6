package operation

import (
	"context"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/queue"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// maxOutlive is the longest that an operation may outlive its caller.
const maxOutlive = 24 * time.Hour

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
	if o.ordered && o.Method.SetsUp() && o.recorded().InDoubt {
		// If the instance has died, the policies should hear of its leftover and not of a doubt.
		if err := o.awaitDriver(ctx); err != nil {
			return unsent(err), true
		}
		o.doubted = o.recorded().InDoubt
	}
	o.traced.Enter(trace.Deciding)
	q := question{at: chain.Before, facts: o.newFacts(ctx, nil)}
	q.deadline, _ = ctx.Deadline()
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
	if restaging := d.Restage && o.planRestage(ctx, l); d.Reject != nil && !restaging {
		return o.reject(l, d), true
	}
	if d.Undo && o.allowed(l, chain.Undo, guard.Undo(o.state())) {
		o.undoer = l.Name
	}
	o.planEdits(l, d.Edit)
	o.planSendEach(l, d.SendEach)
	o.planSchedule(l, d.Schedule)
	return result, false
}

// answer gives the caller a policy's OK, if G5 allows it.
func (o *operation) answer(ctx context.Context, l *chain.Link, a *policy.Answer) (wire.Result, bool) {
	if !o.Method.Changes() {
		body, err := call.Answer(o.Method, a)
		if err != nil {
			if o.broke(l, err) == nil {
				return wire.Result{}, false
			}
			return ownError(policy.Code_UNAVAILABLE, o.brokenText(l, err)), true
		}
		return wire.Result{Body: body}, true
	}
	s, proof := o.state(), guard.Proof{Arguments: o.sameArguments(), Health: policy.Health_HEALTHY}
	if o.Method.Name == policy.DeleteVolume {
		// Its OK ends the records of the volume's attachments, and their doubts with them.
		s.InDoubt = slices.ContainsFunc(o.core.recordsOf(o.request.VolumeId, method.Attach), o.core.inDoubt)
	}
	refusal := guard.Answer(s, l.Grants, proof)
	if refusal == nil && o.Method.SetsUp() {
		// The probe costs a process, so it comes last; and time, so the rest is checked again.
		proof.Health = o.probe(ctx, s.Place)
		refusal = guard.Answer(o.state(), l.Grants, proof)
	}
	if !o.allowed(l, chain.Answer, refusal) {
		return wire.Result{}, false
	}
	if o.Method.SetsUp() {
		return o.stored(wire.Result{}, o.core.Book.Flush(o.key)), true
	}
	o.recordRemoval()
	return wire.Result{}, true
}

func (o *operation) reject(l *chain.Link, d *policy.Decision) wire.Result {
	code := d.Reject.Code
	if !o.allowed(l, chain.Reject, guard.Reject(o.state(), l.Grants, code)) {
		code = policy.Code_UNAVAILABLE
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
	o.edits = call.Merge(o.edits, edits)
	return edits.SizeVT() > 0
}

func (o *operation) planSendEach(l *chain.Link, each *policy.SendEach) bool {
	if each == nil || !o.allowed(l, chain.SendEach, guard.SendEach(o.Method, o.request.NodeId, l.Grants, each)) {
		return false
	}
	o.sendEach = each
	return true
}

func (o *operation) planSchedule(l *chain.Link, s *policy.Schedule) {
	if s == nil {
		return
	}
	if o.Method.Kind == policy.Kind_IDENTITY {
		o.allowed(l, chain.Schedule, &guard.Refusal{Guarantee: "G2", Reason: "identity and capability calls never wait"})
		return
	}
	o.outlive = max(o.outlive, capped(s.OutliveMs, maxOutlive))
	o.priority = max(o.priority, int(s.Priority))
	for _, q := range s.Queues {
		o.queues = append(o.queues, queue.Need{
			Key:         queue.Key{Policy: l.Name, Name: q.Key},
			Concurrency: int(q.Concurrency), Reserved: int(q.Reserved), PerSecond: q.PerSecond,
		})
	}
}

func capped(ms int64, limit time.Duration) time.Duration {
	return time.Duration(min(ms, limit.Milliseconds())) * time.Millisecond
}
