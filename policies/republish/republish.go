// Package republish keeps a repeated stage or publish from harming a volume
// that is in use.
package republish

import (
	"fmt"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

const defaultMaxStale = 10 * time.Minute

type republish struct {
	succeed               bool
	maxStale, minInterval time.Duration
}

// New returns the republish policy.
func New() policy.Policy { return &republish{} }

func (p *republish) Configure(s *policy.Setup) *policy.Manifest {
	p.succeed = s.Choice("onFailure", []string{"keep", "succeed"}, "A failed repeat becomes UNAVAILABLE (keep) or OK (succeed).") == "succeed"
	p.maxStale = s.Duration("maxStale", defaultMaxStale, "With succeed: how long after the last real success a failure may become OK.")
	p.minInterval = s.Duration("minInterval", 0, "An unchanged repeat this soon after a real success does not reach the driver.")

	m := &policy.Manifest{Name: "republish", Summary: "Keeps a repeated stage or publish from harming a volume in use.", SkipsLivePublishes: true}
	switch {
	case p.succeed && p.maxStale == 0:
		s.Problem("maxStale", "is 0, so onFailure: succeed could never act; raise it or use onFailure: keep")
	case p.succeed && p.minInterval >= p.maxStale:
		m.Warnings = []string{"minInterval is not shorter than maxStale, so an unchanged repeat that fails never becomes OK"}
	case !p.succeed && p.maxStale != defaultMaxStale:
		m.Warnings = []string{"maxStale has no effect without onFailure: succeed"}
	}

	methods := []string{policy.NodeStageVolume, policy.NodePublishVolume}
	after := &policy.Hook{Methods: methods, AfterFailure: true, Facts: []policy.Fact{policy.Fact_PAST}}
	evidence := []policy.Fact{policy.Fact_PAST, policy.Fact_MOUNTS}
	m.Hooks = []*policy.Hook{after}
	if p.succeed {
		m.NeedsMounts, after.Facts = true, evidence
	}
	if p.minInterval > 0 {
		m.NeedsMounts = true
		m.Hooks = append(m.Hooks, &policy.Hook{Methods: methods, Before: true, Facts: evidence, NoRestage: true})
	}
	return m
}

func (p *republish) Decide(e *policy.Event) *policy.Decision {
	past := e.GetFacts().GetPast()
	if past.GetHistory() != policy.History_REPEAT {
		return nil
	}
	if e.GetPhase() == policy.Phase_AFTER {
		return p.failed(e)
	}
	if age, ok := lastValidSuccess(e); ok && age < p.minInterval && !past.GetSecretsChanged() {
		return &policy.Decision{Answer: &policy.Answer{}, Reason: fmt.Sprintf("the same call succeeded %s ago and is still mounted", age)}
	}
	return nil
}

func (p *republish) failed(e *policy.Event) *policy.Decision {
	past, code := e.GetFacts().GetPast(), e.GetOutcome().GetCode()
	if code == policy.Code_ALREADY_EXISTS && past.GetLastSuccessMs() != 0 && past.GetArgumentsChanged() {
		return nil // Not a refresh: the caller wants something else at a path in use.
	}
	var d *policy.Decision
	if code.Final() {
		d = policy.ReplaceError(policy.Code_UNAVAILABLE, "a repeat failed, and after a final code the caller would forget a volume that is in use")
	}
	if age, ok := lastValidSuccess(e); ok && p.succeed && age <= p.maxStale {
		// If the core finds the mount stale, it refuses the answer and uses the replaced error.
		return &policy.Decision{
			Reason: fmt.Sprintf("a repeat failed with %s; the volume keeps its contents of %s ago", code, age),
			Answer: &policy.Answer{}, ReplaceError: d.GetReplaceError(),
		}
	}
	return d
}

// lastValidSuccess returns the age of the driver's last OK, and whether that OK is still valid for
// this call: the arguments are the same, no call is in doubt, and the path is mounted.
func lastValidSuccess(e *policy.Event) (time.Duration, bool) {
	past, mount := e.GetFacts().GetPast(), e.GetFacts().GetTarget()
	if e.GetMethod() == policy.NodeStageVolume {
		mount = e.GetFacts().GetStaging()
	}
	// Negative after the clock was set back, and then the true age is unknown.
	age := e.Now().Sub(time.UnixMilli(past.GetLastSuccessMs()))
	return age, past.GetLastSuccessMs() != 0 && age >= 0 && !past.GetArgumentsChanged() && !past.GetInDoubt() && mount.GetMounted()
}
