package operation

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

func enforces(l *chain.Link) bool { return !l.Observe }

// askedAt returns the policies to ask now. A bypass takes effect at once, also
// in an operation that is running.
func (o *operation) askedAt(at chain.Moment) []*chain.Link {
	var asked []*chain.Link
	links := o.links
	if o.verifier != nil {
		links = append(slices.Clip(links), o.verifier)
	}
	for _, l := range links {
		if l = o.core.chain.Load().Standing(l, o.Request.VolumeId, o.ordered); l == nil {
			continue
		}
		if _, wants := l.Wants(at, o.Request.AccessMode); wants {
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
	// settled is set once the wait for a mount is over.
	settled bool
}

// ask returns the decision to carry out: nil if there is none, or the policy
// only observes. Its error is that of a broken policy that rejects the call (G9).
func (o *operation) ask(ctx context.Context, l *chain.Link, q question) (*policy.Decision, error) {
	d, err := o.decide(o.withMessages(ctx, l, q), l, q.at, o.event(l, q))
	if err != nil && ctx.Err() != nil || freed(ctx) {
		return nil, nil //nolint:nilnil,nilerr // the caller has gone, or the policy no longer applies
	}
	if err != nil {
		return nil, o.broke(l, err)
	}
	awaits := d.GetAwaitMountMs() > 0 && !q.settled
	if !l.Observe && d != nil {
		if d = o.bound(l, d, !awaits); awaits {
			return d, nil // it is asked again, and only that decision counts
		}
	}
	action := chain.Action(d)
	if action == "" {
		return nil, nil //nolint:nilnil // nothing to carry out
	}
	step := trace.Step{Kind: trace.Decided, Policy: l.Name, Observed: l.Observe, Action: action, Reason: o.scrub(d.Reason)}
	step.Polled = isPolled(o.Method) && (action == chain.Answer || action == chain.EditReply)
	if !l.Observe {
		o.traced.Step(step)
		return d, nil
	}
	if action == chain.Reject || action == chain.Fail {
		step.Reason = wouldFail + step.Reason
	}
	if awaits {
		o.predict(step, d)
	} else {
		o.traced.Step(step)
	}
	return nil, nil //nolint:nilnil // nothing to carry out
}

// isPolled reports whether kubelet makes the call every minute, or several times for each pod.
func isPolled(m *method.Method) bool {
	return m.Name == policy.NodeGetCapabilities || m.Name == policy.NodeGetVolumeStats || m.Name == policy.NodeGetVolumeHealth
}

// wouldFail opens the reason of an observing policy that would have failed the call.
const wouldFail = "would fail: "

func (o *operation) broke(l *chain.Link, err error) error {
	step := trace.Step{Kind: trace.Broke, Policy: l.Name, Observed: l.Observe, Action: "reject", Reason: o.scrub(err.Error())}
	rejects := !l.SkipOnError && !o.Method.SurvivesBrokenPolicy()
	if l.Observe && rejects {
		step.Reason = wouldFail + step.Reason
	}
	if l.Observe || !rejects {
		step.Action, err = "skip", nil
	}
	o.traced.Step(step)
	return err
}

func (o *operation) event(l *chain.Link, q question) *policy.Event {
	wanted, _ := l.Wants(q.at, o.Request.AccessMode)
	e := &policy.Event{
		Phase: policy.Phase_BEFORE, Method: o.Method.Name, Kind: o.Method.Kind, Driver: o.core.Instances.Driver(),
		Request: o.Request, Edits: o.edits, Attempt: int32(max(o.attempt, 1)), //nolint:gosec // guard caps the attempts
		Facts: q.facts.wantedBy(l, wanted), NowMs: time.Now().UnixMilli(), Random: rand.Uint64(), //nolint:gosec // for jitter
	}
	if !q.deadline.IsZero() {
		e.TimeLeftMs = max(time.Until(q.deadline).Milliseconds(), 1)
	}
	reveal := slices.Contains(l.Grants, policy.Grant_SECRETS)
	if reveal {
		e.Request = o.Revealed()
		if o.Method.Teardown() {
			e.Request = withRecord(e.Request, o.known.Record())
		}
	}
	if result := q.facts.result; result != nil {
		e.Phase, e.Edits, e.Outcome = policy.Phase_AFTER, o.sent, o.outcome(*result, reveal)
	}
	o.addMessageFacts(e, wanted, q.facts.result)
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
