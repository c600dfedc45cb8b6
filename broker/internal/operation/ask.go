package operation

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

func enforces(l *chain.Link) bool { return !l.Observe }

// askedAt returns the policies to ask now. A bypass takes effect at once, also
// in an operation that is running.
func (o *operation) askedAt(at chain.Moment) []*chain.Link {
	var asked []*chain.Link
	for _, l := range o.links {
		if _, wants := l.Wants(at, o.request.AccessMode); wants && (l.Observe || o.ordered) && !o.Chain.Bypassed(l, o.request.VolumeId) {
			asked = append(asked, l)
		}
	}
	return asked
}

// question is one phase's event, as far as it is the same for all policies.
type question struct {
	at       chain.Moment
	facts    *facts
	deadline time.Time
}

// ask returns the decision to carry out: nil if there is none, or the policy
// only observes. Its error is that of a broken policy that rejects the call (G9).
func (o *operation) ask(ctx context.Context, l *chain.Link, q question) (*policy.Decision, error) {
	d, err := l.Decide(ctx, q.at, o.event(l, q))
	if err != nil && ctx.Err() != nil {
		return nil, nil //nolint:nilnil,nilerr // the caller has gone, and the call will not be sent
	}
	if err != nil {
		return nil, o.broke(l, err)
	}
	action := chain.Action(d)
	if action != "" {
		o.traced.Step(trace.Step{Kind: trace.Decided, Policy: l.Name, Observed: l.Observe, Action: action, Reason: o.scrub(d.Reason)})
	}
	if action == "" || l.Observe {
		return nil, nil //nolint:nilnil // nothing to carry out
	}
	return d, nil
}

func (o *operation) broke(l *chain.Link, err error) error {
	step := trace.Step{Kind: trace.Broke, Policy: l.Name, Observed: l.Observe, Action: "reject", Reason: o.scrub(err.Error())}
	if l.Observe || l.SkipOnError || o.Method.Teardown() || o.Method.Kind == policy.Kind_IDENTITY {
		step.Action, err = "skip", nil
	}
	o.traced.Step(step)
	return err
}

func (o *operation) event(l *chain.Link, q question) *policy.Event {
	wanted, _ := l.Wants(q.at, o.request.AccessMode)
	e := &policy.Event{
		Phase: policy.Phase_BEFORE, Method: o.Method.Name, Kind: o.Method.Kind, Driver: o.core.Instances.Driver(),
		Request: o.request, Edits: o.edits, Attempt: int32(max(o.attempt, 1)), //nolint:gosec // at most maxAttempts
		Facts: q.facts.wantedBy(l, wanted), NowMs: time.Now().UnixMilli(), Random: rand.Uint64(), //nolint:gosec // for jitter
	}
	if !q.deadline.IsZero() {
		e.TimeLeftMs = max(time.Until(q.deadline).Milliseconds(), 1)
	}
	reveal := slices.Contains(l.Grants, policy.Grant_SECRETS)
	if reveal {
		e.Request = o.Revealed()
		if o.Method.Teardown() {
			e.Request = withRecord(e.Request, o.core.Book.Get(o.key))
		}
	}
	if result := q.facts.result; result != nil {
		e.Phase, e.Edits, e.Outcome = policy.Phase_AFTER, o.sent, o.outcome(*result, reveal)
	}
	return e
}

func (o *operation) outcome(result wire.Result, reveal bool) *policy.Outcome {
	text := o.Secrets.Scrub
	if reveal {
		text = func(message string) string { return message }
	}
	outcome := &policy.Outcome{Code: result.Code(), Message: forModule(text(result.Status.Message())), Delivery: result.Delivery}
	if result.OK() {
		outcome.Reply = call.Reply(o.Method, result.Body)
	}
	for _, node := range o.nodes {
		outcome.Nodes = append(outcome.Nodes, &policy.NodeOutcome{NodeId: node.NodeId, Code: node.Code, Message: forModule(text(node.Message))})
	}
	return outcome
}
