package operation

import (
	"context"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/queue"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// maxPause is the longest that one decision holds a queue back.
const maxPause = time.Hour

// verdict is what the policies made of one attempt, each list in their order.
type verdict struct {
	fail, undo, retry, answer, replace, editReply []decided
	// broken is the text for the first policy that broke and rejects.
	broken string
}

type decided struct {
	by *chain.Link
	*policy.Decision
}

// after shows every policy the driver's own outcome. They are asked even if the
// caller has gone: an OK must still be journaled, and a leftover undone.
func (o *operation) after(ctx context.Context, result wire.Result) (v verdict) {
	q := question{at: chain.AfterFailure}
	if result.OK() {
		q.at = chain.AfterSuccess
	}
	asked := o.askedAt(q.at)
	if len(asked) == 0 {
		return v
	}
	if result.Delivery == policy.Delivery_LOST && o.ordered && o.Method.SetsUp() {
		o.traced.Enter(trace.AwaitingDriver)
		o.core.Instances.Settle(ctx, o.instance) // has it died, or may it still be working?
	}
	o.traced.Enter(trace.Deciding)
	q.deadline, _ = ctx.Deadline()
	ctx = context.WithoutCancel(ctx)
	q.facts = o.newFacts(ctx, &result)
	for _, l := range asked {
		d, err := o.ask(ctx, l, q)
		if err != nil && v.broken == "" {
			v.broken = o.brokenText(l, err)
		}
		if d != nil {
			v.add(decided{l, d})
		}
		if pause := d.GetPause(); pause != nil {
			o.core.queues.Pause(queue.Key{Policy: l.Name, Name: pause.Key}, capped(pause.ForMs, maxPause))
		}
	}
	return v
}

func (v *verdict) add(d decided) {
	note := func(list *[]decided, asked bool) {
		if asked {
			*list = append(*list, d)
		}
	}
	note(&v.fail, d.Fail != nil)
	note(&v.undo, d.Undo)
	note(&v.retry, d.Retry != nil)
	note(&v.answer, d.Answer != nil)
	note(&v.replace, d.ReplaceError != nil)
	note(&v.editReply, d.EditReply != nil)
}

// conclude gives the last attempt's verdict to the journal and the caller.
func (o *operation) conclude(ctx context.Context, result wire.Result, v verdict) wire.Result {
	accepted := result.OK() && len(v.fail) == 0 && v.broken == ""
	switch {
	case accepted && o.Method.SetsUp():
		return o.recordSuccess(result)
	case accepted:
		if o.Method.Teardown() || o.Method.Delete {
			o.recordRemoval()
		}
		return o.editReply(result, v.editReply)
	case result.OK():
		result = o.failSuccess(result, v)
	default:
		result = o.amendError(ctx, o.cutShort(ctx, result), v)
	}
	result = o.honest(result)
	if o.Method.SetsUp() {
		o.recordFailure(result.Code())
	} else if o.Method.Teardown() {
		o.recordFailedTeardown()
	}
	return result
}

func (o *operation) editReply(result wire.Result, edits []decided) wire.Result {
	for _, d := range edits {
		if body, err := call.EditReply(o.Method, result.Body, d.EditReply); err != nil {
			o.allowed(d.by, chain.EditReply, &guard.Refusal{Guarantee: "G6", Reason: err.Error()})
		} else {
			result.Body = body
		}
	}
	return result
}

func (o *operation) failSuccess(result wire.Result, v verdict) wire.Result {
	if len(v.fail) == 0 {
		return o.rewrite(result, policy.Code_UNAVAILABLE, v.broken)
	}
	d := v.fail[0]
	code := d.Fail.Code
	if !o.allowed(d.by, chain.Fail, guard.Fail(o.state(), code, o.undo == undone)) {
		code = policy.Code_UNAVAILABLE
	}
	return o.rewrite(result, code, o.policyText(d.by, d.Decision, d.Fail))
}

// amendError lets the first answer, or else the first replacement, that the
// guards allow take the error's place.
func (o *operation) amendError(ctx context.Context, result wire.Result, v verdict) wire.Result {
	if v.broken != "" {
		code := result.Code()
		if code.Final() {
			code = policy.Code_UNAVAILABLE
		}
		return o.rewrite(result, code, v.broken)
	}
	for _, d := range v.answer {
		answer, ok := o.answer(ctx, d.by, d.Answer)
		if !ok {
			continue
		}
		if !answer.OK() {
			return o.rewrite(result, answer.Code(), strings.TrimPrefix(answer.Status.Message(), ownPrefix))
		}
		o.traced.Step(trace.Step{Kind: trace.Hid, Policy: d.by.Name, Code: result.Code(), Message: o.scrub(result.Status.Message())})
		return answer
	}
	for _, d := range v.replace {
		to := d.ReplaceError.Code
		if o.allowed(d.by, chain.ReplaceError, guard.Replace(o.state(), d.by.Grants, result.Code(), to)) {
			return o.rewrite(result, to, o.policyText(d.by, d.Decision, d.ReplaceError))
		}
	}
	return result
}

// honest holds every error to G3, whoever made it.
func (o *operation) honest(result wire.Result) wire.Result {
	if !o.ordered || !result.Code().Final() {
		return result
	}
	refusal := guard.Final(result.Code(), o.recorded().InDoubt, o.undo == undoUnconfirmed)
	if refusal == nil {
		return result
	}
	o.enforced("non-final", refusal.Guarantee, refusal.Reason)
	why := refusal.Reason
	if o.undo == undoUnconfirmed {
		why = o.undoFailure
	}
	return o.rewrite(result, policy.Code_UNAVAILABLE, why)
}
