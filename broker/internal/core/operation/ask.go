package operation

import (
	"context"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/core/interrupt"
	"github.com/csiward/csiward/broker/internal/core/suspicion"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

type decided struct {
	by *chain.Link
	*policy.Decision
}

func (o *operation) cause(d decided) suspicion.Cause {
	return suspicion.Cause{Policy: d.by.Name, Reason: o.scrub(d.Reason), Ground: d.Ground}
}

func enforces(l *chain.Link) bool { return !l.Observe }

// anyEnforces returns a test of whether the current config still enforces one of
// these policies for the call's volume.
func (o *operation) anyEnforces(policies []*chain.Link) func() bool {
	volume := o.Request.VolumeId
	return func() bool {
		return slices.ContainsFunc(policies, func(l *chain.Link) bool { return o.core.chain.Load().Enforces(l.Name, volume) })
	}
}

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

// phase tells the gathering of facts how far the operation has got. result is nil before the first attempt.
func (o *operation) phase(at chain.Moment, deadline time.Time, result *wire.Result) *facts.Phase {
	return o.known.Phase(facts.Progress{
		At: at, Deadline: deadline, LookedUp: o.traceLookup,
		Attempt: o.attempt, Result: result, History: o.history, Instance: o.instance, Nodes: o.nodes, RestageProblem: o.restage.problem,
	})
}

// ask returns the decision to carry out: nil if there is none, or the policy
// only observes. Its error is that of a broken policy that rejects the call (G9).
// settled is set once the wait for a late mount is over.
func (o *operation) ask(ctx context.Context, l *chain.Link, phase *facts.Phase, settled bool) (*policy.Decision, error) {
	d, err := o.decide(ctx, l, phase)
	if err != nil && ctx.Err() != nil || interrupt.Freed(ctx) {
		return nil, nil //nolint:nilnil,nilerr // the caller has gone, or the policy no longer applies
	}
	if err != nil {
		return nil, o.broke(l, err)
	}
	awaits := d.GetAwaitMountMs() > 0 && !settled
	if !l.Observe && d != nil {
		var letGo *trace.Step
		if d, letGo = o.suspicion.Bound(l, d, !awaits, o.scrub); letGo != nil {
			o.traced.Step(*letGo)
		}
		if awaits {
			return d, nil // it is asked again, and only that decision counts
		}
	}
	action := chain.Action(d)
	if action == "" {
		return nil, nil //nolint:nilnil // nothing to carry out
	}
	step := trace.Step{Kind: trace.Decided, Policy: l.Name, Observed: l.Observe, Action: action, Reason: o.scrub(d.Reason)}
	step.Polled = isPolled(o.Method) && (action == chain.Answer || action == chain.EditReply || d.GetReject().GetCode() == policy.Code_NOT_FOUND)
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
