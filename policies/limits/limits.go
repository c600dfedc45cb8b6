// Package limits queues state-changing calls so that a burst does not
// overwhelm the driver or its backend.
package limits

import (
	"fmt"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/failure"
)

// allCalls is the queue that every call passes through.
const allCalls = "all"

type limits struct {
	concurrency, perNode int32
	perSecond            float64
	cooldown             *cooldown
}

type cooldown struct {
	on    *failure.Pattern
	pause time.Duration
}

// New returns the limits policy.
func New() policy.Policy { return &limits{} }

func (p *limits) Configure(s *policy.Setup) *policy.Manifest {
	p.concurrency = int32(s.Int("concurrency", 0, "Calls at the driver at once. Of 2 or more, one is kept for teardown.")) //nolint:gosec // Int stays within int32.
	p.perNode = int32(s.Int("perNode", 0, "Attaches and detaches at once for one node."))                                  //nolint:gosec // Int stays within int32.
	p.perSecond = s.Number("perSecond", 0, "Calls started each second. May be a fraction.")
	p.cooldown = policy.Object(s.Settings, "cooldown", "An error after which all calls are held back for a while.", readCooldown)

	m := &policy.Manifest{Name: "limits", Summary: "Queues state-changing calls, teardown first."}
	changes := []policy.Kind{policy.Kind_CHANGE, policy.Kind_TEARDOWN}
	switch {
	case p.limitsAll():
		m.Hooks = []*policy.Hook{{Kinds: changes, Before: true, AfterFailure: p.cooldown != nil}}
	case p.perNode > 0:
		m.Hooks = []*policy.Hook{{Methods: []string{policy.ControllerPublishVolume, policy.ControllerUnpublishVolume}, Before: true}}
	default:
		m.Warnings = []string{"no limit is set, so no call is queued"}
	}
	if p.concurrency > 0 && p.perNode > p.concurrency {
		m.Warnings = []string{"perNode is above concurrency, so it has no effect"}
	}
	return m
}

func readCooldown(s *policy.Settings) *cooldown {
	c := &cooldown{on: failure.ReadRequired(s), pause: s.Duration("for", 0, "How long calls are held back. Required.")}
	if c.pause < time.Millisecond {
		s.Problem("for", "is required; write how long to hold calls back, such as 30s")
	}
	return c
}

func (p *limits) limitsAll() bool { return p.concurrency > 0 || p.perSecond > 0 || p.cooldown != nil }

func (p *limits) Decide(e *policy.Event) *policy.Decision {
	if e.GetPhase() == policy.Phase_AFTER {
		return p.coolDown(e.GetOutcome())
	}
	schedule := &policy.Schedule{}
	if p.limitsAll() {
		queue := &policy.Queue{Key: allCalls, Concurrency: p.concurrency, PerSecond: p.perSecond}
		if p.concurrency >= 2 {
			queue.Reserved = 1 // Calls that hang must not block the teardown that would free them.
		}
		schedule.Queues = append(schedule.Queues, queue)
	}
	if node := e.GetRequest().GetNodeId(); node != "" && p.perNode > 0 {
		schedule.Queues = append(schedule.Queues, &policy.Queue{Key: "node/" + node, Concurrency: p.perNode})
	}
	if schedule.Queues == nil {
		return nil
	}
	if e.GetKind() == policy.Kind_TEARDOWN {
		schedule.Priority = 1
	}
	return &policy.Decision{Reason: "the call waits for room under the limits", Schedule: schedule}
}

func (p *limits) coolDown(o *policy.Outcome) *policy.Decision {
	if p.cooldown == nil || !p.cooldown.on.MatchesAnswer(o) {
		return nil
	}
	return &policy.Decision{
		Reason: fmt.Sprintf("the driver's %s matches cooldown; holding calls back for %s", o.GetCode(), p.cooldown.pause),
		Pause:  &policy.Pause{Key: allCalls, ForMs: p.cooldown.pause.Milliseconds()},
	}
}
