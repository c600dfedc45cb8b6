// Package rollback undoes what a failed first stage or publish left behind.
package rollback

import (
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/failure"
)

type rollback struct {
	seesMounts, fills bool
	// except is nil if it is not set.
	except *failure.Pattern
}

// New returns the rollback policy.
func New() policy.Policy { return &rollback{} }

func (p *rollback) Configure(s *policy.Setup) *policy.Manifest {
	p.seesMounts = s.SeesMounts
	p.fills = s.Bool("fills", false, "The driver fills each volume after mounting it, so what a failed attempt left is never of use.")
	p.except = policy.Object(s.Settings, "except", "An error that matches is left as it is, with its mount.", failure.ReadRequired)
	m := &policy.Manifest{
		Name:    "rollback",
		Summary: "Undoes what a failed first stage or publish left behind.", SkipsLivePublishes: true,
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
			return p.undo(e, "an earlier attempt left something that the driver could take for finished")
		}
		return nil
	case e.GetOutcome().GetDelivery() == policy.Delivery_UNSENT:
		return nil
	case p.excepts(e.GetOutcome()) && past.GetLeftover():
		return policy.Report("the error matches except, so what the attempt left at its path stays")
	case p.excepts(e.GetOutcome()):
		return nil
	case past.GetUndoAllowed():
		return p.undo(e, "the failed attempt left something at its path")
	case code.Final() && p.mayNeedCleanup(e):
		return policy.ReplaceError(policy.Code_UNAVAILABLE, "something may be left at the path, and after a final code the caller would never clean it up")
	}
	return nil
}

func (p *rollback) excepts(o *policy.Outcome) bool {
	return p.except != nil && p.except.MatchesAnswer(o)
}

// undo has proof where the mount contains only what the failed attempt put there. A disk or
// a share has its data whatever step failed after the mount, so a pod may well run on it.
func (p *rollback) undo(e *policy.Event, reason string) *policy.Decision {
	d := &policy.Decision{Undo: true, Reason: reason, Ground: policy.Ground_SUSPICION}
	if p.fills || e.GetFacts().GetPast().GetLeftoverInMemory() {
		d.Ground = policy.Ground_PROOF
	}
	return d
}

func (p *rollback) mayNeedCleanup(e *policy.Event) bool {
	past, code := e.GetFacts().GetPast(), e.GetOutcome().GetCode()
	switch {
	case code == policy.Code_ALREADY_EXISTS && past.GetHistory() == policy.History_REPEAT:
		return false // The spec requires this code when a path in use is requested with other arguments.
	case e.GetFacts().GetTarget().GetEmpty() && past.GetHistory() != policy.History_REPEAT && e.GetRequest().GetAccessType() != policy.AccessType_BLOCK:
		return false // Kubelet removes the directory after a final code, and some drivers cannot.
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
