package operation

import (
	"context"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/queue"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// verdict is what the policies made of one attempt, each list in their order.
type verdict struct {
	fail, undo, retry, answer, replace, editReply, hint []decided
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
	o.noteAttempt(result)
	o.rememberError(result)
	q := question{at: chain.AfterFailure}
	if result.OK() {
		q.at = chain.AfterSuccess
	}
	asked := o.askedAt(q.at)
	if len(asked) == 0 {
		return v
	}
	if result.Delivery == policy.Delivery_LOST && o.ordered && (o.Method.SetsUp() || o.readsDeaths(asked)) {
		o.traced.Enter(trace.AwaitingDriver)
		o.core.Instances.AwaitConnectedOrGone(ctx, o.instance) // has it died, or may it still be working?
	}
	o.traced.Enter(trace.Deciding)
	q.deadline, _ = ctx.Deadline()
	ctx = context.WithoutCancel(ctx)
	q.facts = o.newFacts(ctx, &result, q.deadline)
	for _, a := range o.askAll(ctx, asked, q) {
		if a.err != nil && v.broken == "" {
			v.broken = o.brokenText(a.by, a.err)
		}
		if a.Decision != nil {
			v.add(a.decided)
		}
		if pause := a.GetPause(); pause != nil {
			o.core.queues.Pause(queue.Key{Policy: a.by.Name, Name: pause.Key}, guard.Pause(pause))
		}
	}
	return v
}

// readsDeaths reports whether an enforcing policy needs to know if the driver died in this call.
func (o *operation) readsDeaths(asked []*chain.Link) bool {
	return o.Method.Changes() && slices.ContainsFunc(asked, func(l *chain.Link) bool {
		wanted, _ := l.Wants(chain.AfterFailure, o.Request.AccessMode)
		return !l.Observe && wanted.Has(policy.Fact_DEATHS)
	})
}

// askAfter is ask, except that a bypass ends the wait for the policy and its facts.
func (o *operation) askAfter(ctx context.Context, l *chain.Link, q question) (*policy.Decision, error) {
	held, done := o.whilePolicyStands(ctx, l)
	defer done()
	q.facts.ctx = held
	return o.ask(held, l, q)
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
	note(&v.hint, d.Hint != "")
}

// conclude gives the last attempt's verdict to the journal and the caller.
func (o *operation) conclude(ctx context.Context, result wire.Result, v verdict) wire.Result {
	o.noteSeen()
	accepted, own := result.OK() && len(v.fail) == 0 && v.broken == "", result.Code()
	switch {
	case accepted && o.Method.SetsUp():
		return o.recordSuccess(result)
	case accepted:
		if o.Method.Teardown() || o.Method.Delete {
			o.recordRemoval()
		}
		if o.Method.Delete {
			o.forgetUnclaimed()
		}
		return o.firstPage(o.editReply(result, v.editReply))
	case result.OK():
		o.recordPendingMount()
		result = o.failSuccess(result, v)
	default:
		result = o.amendError(ctx, abortIfCancelled(ctx, result), v)
	}
	if o.unedited != "" && o.sent.SizeVT() > 0 && !result.OK() {
		result = withMessage(result, result.Code(), o.secrets.Scrub(result.Status.Message())+"; "+ownPrefix+"that was an edited repeat, and the call as it came got "+o.unedited)
	}
	result = o.addHints(o.ensureNonFinal(result), v.hint)
	if o.Method.SetsUp() {
		o.recordFailure(own, result.Code())
	} else if o.Method.Teardown() {
		o.recordFailedTeardown(own)
	}
	return result
}

func (o *operation) editReply(result wire.Result, edits []decided) wire.Result {
	for _, d := range edits {
		var refusal *guard.Refusal
		result.Body, refusal = guard.EditReply(o.Method, result.Body, d.EditReply)
		o.allowed(d.by, chain.EditReply, refusal)
	}
	return result
}

func (o *operation) failSuccess(result wire.Result, v verdict) wire.Result {
	if len(v.fail) == 0 {
		return o.rewrite(result, policy.Code_UNAVAILABLE, v.broken)
	}
	d := v.fail[0]
	code := d.Fail.Code
	if !o.allowed(d.by, chain.Fail, guard.Fail(o.known.State(), code, o.undo == undone)) {
		code = policy.Code_UNAVAILABLE
	}
	return o.rewrite(result, code, o.policyText(d.by, d.Decision, d.Fail))
}

// amendError lets the first answer, or else the first replacement, that the
// guards allow take the error's place.
func (o *operation) amendError(ctx context.Context, result wire.Result, v verdict) wire.Result {
	if o.ordered && o.Method.Teardown() && result.Delivery == policy.Delivery_ANSWERED && result.Code().Final() && o.known.Record().Softened && guard.Softened(o.known.State()) {
		o.enforced("not-due", "G3", "the broker made an error non-final or undid the mount, and nothing is mounted, so the teardown counts as done; the driver answered "+o.describeError(result))
		o.recordRemoval()
		return wire.Result{}
	}
	if v.broken != "" {
		code := result.Code()
		if code.Final() && !guard.BareTarget(o.known.State()) {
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
		if o.allowed(d.by, chain.ReplaceError, guard.Replace(o.known.State(), d.by.Grants, result.Code(), to)) {
			return o.rewrite(result, to, o.policyText(d.by, d.Decision, d.ReplaceError))
		}
	}
	return result
}

// addHints adds the policies' words to an error, and leaves its code as it is.
func (o *operation) addHints(result wire.Result, hints []decided) wire.Result {
	for _, d := range hints {
		text := o.policyText(d.by, d.Decision, &policy.Error{Message: d.Hint})
		switch message := result.Status.Message(); {
		case result.OK():
		case strings.HasPrefix(message, ownPrefix):
			result = withMessage(result, result.Code(), o.secrets.Scrub(message)+"; "+text)
		default:
			result = o.rewrite(result, result.Code(), text)
		}
	}
	return result
}

// ensureNonFinal turns a final error into UNAVAILABLE where G3 requires it, whoever made the error.
func (o *operation) ensureNonFinal(result wire.Result) wire.Result {
	if !o.ordered || !result.Code().Final() {
		return result
	}
	s := o.known.Recorded()
	// With no broker the caller would not have heard this error at this call.
	moved := o.Method.Name == policy.NodePublishVolume && (o.attempt > 1 || o.undoDropped)
	if o.undo == undoUnconfirmed || moved {
		s = o.known.State()
	}
	refusal := guard.Final(s, result.Code(), o.undo == undoUnconfirmed)
	if refusal == nil && moved {
		refusal = guard.Strands(s, result.Code())
	}
	if refusal == nil {
		return result
	}
	o.enforced("non-final", refusal.Guarantee(), refusal.Reason())
	why := refusal.Reason()
	if o.undo == undoUnconfirmed {
		why = o.undoFailure
	}
	return o.rewrite(result, policy.Code_UNAVAILABLE, why)
}
