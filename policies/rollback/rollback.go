// Package rollback undoes what a failed first stage or publish left behind.
package rollback

import (
	"fmt"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/failure"
)

// lasting is the number of undos for one error from which it is no passing one.
const lasting = 3

type rollback struct {
	seesMounts bool
	// except is nil if it is not set.
	except *failure.Pattern
}

// New returns the rollback policy.
func New() policy.Policy { return &rollback{} }

func (p *rollback) Configure(s *policy.Setup) *policy.Manifest {
	p.seesMounts = s.SeesMounts
	p.except = policy.Object(s.Settings, "except", "An error that matches is left as it is, with its mount.", func(s *policy.Settings) *failure.Pattern {
		pattern := failure.ReadRequired(s)
		return &pattern
	})
	m := &policy.Manifest{
		Name:    "rollback",
		Summary: "Undoes what a failed first stage or publish left behind.",
		Hooks: []*policy.Hook{{
			Methods:      []string{policy.NodeStageVolume, policy.NodePublishVolume},
			Before:       s.SeesMounts,
			AfterFailure: true,
			Facts:        []policy.Fact{policy.Fact_PAST},
		}, {
			Methods: []string{policy.NodePublishVolume}, AfterFailure: true, Facts: []policy.Fact{policy.Fact_MOUNTS},
		}},
	}
	if !s.SeesMounts {
		m.Warnings = []string{"without seesMounts nothing is undone; errors only become UNAVAILABLE, so that the caller cleans up"}
	}
	return m
}

func (p *rollback) Decide(e *policy.Event) *policy.Decision {
	past, code := e.GetFacts().GetPast(), e.GetOutcome().GetCode()
	switch {
	case e.GetPhase() == policy.Phase_BEFORE:
		if past.GetUndoAllowed() && !p.excepts(past.GetLastError()) {
			return &policy.Decision{Undo: true, Reason: "an earlier attempt left something that the driver could take for finished"}
		}
		return nil
	case e.GetOutcome().GetDelivery() == policy.Delivery_UNSENT:
		return nil
	case p.excepts(e.GetOutcome()) && past.GetLeftover():
		return policy.Report("the error matches except, so what the attempt left at its path stays")
	case p.excepts(e.GetOutcome()):
		return nil
	case past.GetUndoAllowed():
		return undo(e)
	case code.Final() && p.mayNeedCleanup(e):
		return policy.ReplaceError(policy.Code_UNAVAILABLE, "something may be left at the path, and after a final code the caller would never clean it up")
	}
	return nil
}

func (p *rollback) excepts(o *policy.Outcome) bool {
	return p.except != nil && p.except.MatchesAnswer(o)
}

func undo(e *policy.Event) *policy.Decision {
	d := &policy.Decision{Undo: true, Reason: "the failed attempt left something at its path"}
	facts := e.GetFacts()
	// Only over a mount would the driver's next answer differ.
	mounted := facts.GetTarget().GetMounted() || e.GetMethod() == policy.NodeStageVolume
	if count := facts.GetPast().GetUndos() + 1; count >= lasting && mounted && e.GetOutcome().GetDelivery() == policy.Delivery_ANSWERED {
		d.Hint = fmt.Sprintf("rollback is what holds the pod: it has undone the mount after this error %d times in a row, "+
			"and the driver may accept the mount if it stays; if the error is harmless, match it in the setting except", count)
	}
	return d
}

func (p *rollback) mayNeedCleanup(e *policy.Event) bool {
	past, code := e.GetFacts().GetPast(), e.GetOutcome().GetCode()
	switch {
	case code == policy.Code_ALREADY_EXISTS && past.GetHistory() == policy.History_REPEAT:
		return false // The spec requires this code when a path in use is requested with other arguments.
	case past.GetLeftover():
		return true
	case rejectedBeforeWork(code):
		return false
	}
	// A stage can leave what no mount table shows, such as an iSCSI session.
	provablyClean := p.seesMounts && e.GetMethod() == policy.NodePublishVolume && past.GetHistory() == policy.History_FIRST
	return !provablyClean
}

// rejectedBeforeWork reports whether the code means that the driver turned the request
// down before it did any work.
func rejectedBeforeWork(code policy.Code) bool {
	switch code {
	case policy.Code_INVALID_ARGUMENT, policy.Code_NOT_FOUND, policy.Code_ALREADY_EXISTS,
		policy.Code_FAILED_PRECONDITION, policy.Code_OUT_OF_RANGE, policy.Code_UNIMPLEMENTED:
		return true
	default:
		return false
	}
}
