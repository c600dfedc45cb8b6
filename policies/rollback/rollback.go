// Package rollback undoes what a failed first stage or publish left behind.
package rollback

import "github.com/csiward/csiward/plugins/policy"

type rollback struct{ seesMounts bool }

// New returns the rollback policy.
func New() policy.Policy { return &rollback{} }

func (p *rollback) Configure(s *policy.Setup) *policy.Manifest {
	p.seesMounts = s.SeesMounts
	m := &policy.Manifest{
		Name:    "rollback",
		Summary: "Undoes what a failed first stage or publish left behind.",
		Hooks: []*policy.Hook{{
			Methods:      []string{policy.NodeStageVolume, policy.NodePublishVolume},
			Before:       s.SeesMounts,
			AfterFailure: true,
			Facts:        []policy.Fact{policy.Fact_PAST},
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
		if past.GetUndoAllowed() {
			return &policy.Decision{Undo: true, Reason: "an earlier attempt left something that the driver could take for finished"}
		}
		return nil
	case e.GetOutcome().GetDelivery() == policy.Delivery_UNSENT:
		return nil
	case past.GetUndoAllowed():
		return &policy.Decision{Undo: true, Reason: "the failed attempt left something at its path"}
	case code.Final() && p.mayNeedCleanup(e):
		return policy.ReplaceError(policy.Code_UNAVAILABLE, "something may be left at the path, and after a final code the caller would never clean it up")
	}
	return nil
}

func (p *rollback) mayNeedCleanup(e *policy.Event) bool {
	past, code := e.GetFacts().GetPast(), e.GetOutcome().GetCode()
	switch {
	case code == policy.Code_ALREADY_EXISTS && past.GetHistory() == policy.History_REPEAT:
		return false // The right answer to other arguments for a path in use.
	case past.GetLeftover():
		return true
	case refusal(code):
		return false
	}
	// A stage can leave what no mount table shows, such as an iSCSI session.
	provablyClean := p.seesMounts && e.GetMethod() == policy.NodePublishVolume && past.GetHistory() == policy.History_FIRST
	return !provablyClean
}

// refusal reports whether the code means that the driver turned the request
// down before it did any work.
func refusal(code policy.Code) bool {
	switch code {
	case policy.Code_INVALID_ARGUMENT, policy.Code_NOT_FOUND, policy.Code_ALREADY_EXISTS,
		policy.Code_FAILED_PRECONDITION, policy.Code_OUT_OF_RANGE, policy.Code_UNIMPLEMENTED:
		return true
	default:
		return false
	}
}
