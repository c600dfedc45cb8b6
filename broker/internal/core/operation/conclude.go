package operation

import (
	"context"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// ending is an operation's result, with what the journal needs to know of how it came about.
type ending struct {
	wire.Result
	// attempted is set if it follows an attempt, which ended with the code own.
	attempted bool
	own       policy.Code
	// answered is set for an OK that a policy or the core gives in the driver's place.
	answered bool
	// refreshed is as in the verdict.
	refreshed bool
}

// conclude makes the result from the last attempt and its verdict.
func (o *operation) conclude(ctx context.Context, result wire.Result, v verdict) ending {
	end := ending{attempted: true, own: result.Code(), refreshed: v.refreshed}
	switch {
	case !result.OK():
		result = o.amendError(ctx, abortIfCancelled(ctx, result), v)
		end.answered = result.OK()
	case v.failsSuccess():
		result = o.failSuccess(result, v)
	case !o.Method.SetsUp():
		result = o.firstPage(o.editReply(result, v.editReply))
	}
	if o.unedited != "" && o.sent.SizeVT() > 0 && !result.OK() {
		result = withMessage(result, result.Code(), o.secrets.Scrub(result.Status.Message())+"; "+ownPrefix+"that was an edited repeat, and the call as it came got "+o.unedited)
	}
	end.Result = o.addHints(o.ensureNonFinal(result), v.hint)
	return end
}

func (v *verdict) failsSuccess() bool { return len(v.fail) > 0 || v.broken != "" }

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
		probed := o.known.ProbeNow(ctx, s.Path, l)
		if proof.Health = probed.Health; probed.Failing {
			proof.Health = policy.Health_STALE
		}
		refusal = guard.Answer(o.known.State(), l.Grants, proof)
	}
	if !o.allowed(l, chain.Answer, refusal) {
		return wire.Result{}, false
	}
	if o.Method.Changes() {
		return wire.Result{}, true
	}
	body, err := call.Answer(o.Method, a)
	if err != nil && o.broke(l, err) != nil {
		return ownError(policy.Code_UNAVAILABLE, o.brokenText(l, err)), true
	}
	driver := guard.Identity{Name: o.core.Instances.Driver().GetName(), NodeID: *o.core.nodeID.Load()}
	return wire.Result{Body: body}, err == nil && o.allowed(l, chain.Answer, guard.KeepsIdentity(o.Method, body, driver))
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
	moved := o.Method.Name == policy.NodePublishVolume && (o.attempt > 1 || o.suspicion.UndoDropped)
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
