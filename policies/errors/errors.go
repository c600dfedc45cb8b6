// Package errors gives a driver's error the code that its callers need.
package errors

import (
	"fmt"
	"slices"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/failure"
)

type errors struct{ rules []rule }

type rule struct {
	// methods is nil for all but the identity calls.
	methods []string
	on      failure.Pattern
	to      policy.Code
	// needsMounts is set if the rule names a call for which it needs mount evidence.
	needsMounts bool
}

// New returns the errors policy.
func New() policy.Policy { return &errors{} }

func (p *errors) Configure(s *policy.Setup) *policy.Manifest {
	p.rules = policy.Objects(s.Settings, "rules", "The first rule that matches an error wins.", readRule)
	m := &policy.Manifest{Name: "errors", Summary: "Gives a driver's error the code that its callers need."}
	if len(p.rules) == 0 {
		m.Warnings = []string{"there are no rules, so no error is changed"}
		return m
	}
	hook := &policy.Hook{AfterFailure: true}
	for _, r := range p.rules {
		hook.Methods = append(hook.Methods, r.methods...)
		if r.methods == nil {
			hook.Kinds = []policy.Kind{policy.Kind_READ, policy.Kind_LIST, policy.Kind_CHANGE, policy.Kind_TEARDOWN}
		}
		m.NeedsMounts = m.NeedsMounts || r.needsMounts
		if r.needsGrant() {
			m.Grants = []policy.Grant{policy.Grant_SUCCEED}
		}
	}
	slices.Sort(hook.Methods)
	hook.Methods = slices.Compact(hook.Methods)
	m.Hooks = []*policy.Hook{hook}
	return m
}

func (p *errors) Decide(e *policy.Event) *policy.Decision {
	code := e.GetOutcome().GetCode()
	for i, r := range p.rules {
		covered := slices.Contains(r.methods, e.GetMethod()) || r.methods == nil && e.GetKind() != policy.Kind_IDENTITY
		if !covered || !r.on.MatchesAnswer(e.GetOutcome()) {
			continue
		}
		reason := fmt.Sprintf("rule %d maps %s to %s", i+1, code, r.to)
		switch {
		case r.to == code:
			return nil
		case r.to == policy.Code_OK:
			return &policy.Decision{Reason: reason, Answer: &policy.Answer{}}
		case makesFinal(e.GetMethod(), code, r.to):
			return policy.Report(reason + ", but a code that is not final must stay so")
		}
		return policy.ReplaceError(r.to, reason)
	}
	return nil
}

func readRule(s *policy.Settings) rule {
	r := rule{
		methods: s.Methods("methods", "The calls that the rule covers. Unset means all that it can apply to."),
		on:      failure.Read(s),
		to:      s.Code("to", "The code that the caller gets. OK needs a message."),
	}
	if s.Has("methods") && len(r.methods) == 0 {
		s.Problem("methods", "is empty; list a method or remove the key")
	}
	switch {
	case !s.Has("to"):
		s.Problem("to", "is required; write the code that the caller should get")
	case r.to == policy.Code_OK:
		r.checkSuccess(s)
	case r.onlyMakesFinal():
		s.Problem("to", fmt.Sprintf("%s is final and the rule's codes are not, so the caller would stop cleaning up; use a code such as UNAVAILABLE", r.to))
	case r.to == policy.Code_NOT_FOUND:
		// Nomad treats NOT_FOUND from these calls as success.
		r.needsMounts = r.names(policy.NodeUnstageVolume, policy.NodeUnpublishVolume)
	}
	return r
}

// checkSuccess confines a rule for OK to the calls whose success can be proven or granted.
func (r *rule) checkSuccess(s *policy.Settings) {
	if r.on.Message == nil {
		s.Problem("to", "OK needs a message in the same rule, so that only one known error passes for success")
	}
	r.needsMounts = r.names(mountMethods()...)
	possible := slices.Concat(mountMethods(), grantMethods())
	if r.methods == nil {
		r.methods = possible
	}
	for _, method := range r.methods {
		if !slices.Contains(possible, method) {
			s.Problem("to", "cannot be OK for "+method+"; only a stage, a publish, a teardown or a delete can become OK")
		}
	}
}

func mountMethods() []string {
	return []string{policy.NodeStageVolume, policy.NodePublishVolume, policy.NodeUnstageVolume, policy.NodeUnpublishVolume}
}

func grantMethods() []string {
	return []string{policy.ControllerUnpublishVolume, policy.DeleteVolume, policy.DeleteSnapshot, policy.DeleteVolumeGroupSnapshot}
}

func (r *rule) names(methods ...string) bool {
	return slices.ContainsFunc(methods, func(method string) bool { return slices.Contains(r.methods, method) })
}

func (r *rule) needsGrant() bool {
	return r.to == policy.Code_OK && r.names(grantMethods()...) ||
		r.to == policy.Code_NOT_FOUND && (r.methods == nil || r.names(policy.ControllerUnpublishVolume))
}

// onlyMakesFinal reports whether the core would refuse the rule every time.
func (r *rule) onlyMakesFinal() bool {
	methods := r.methods
	if methods == nil {
		methods = []string{policy.CreateVolume, policy.NodePublishVolume} // The provisioner and kubelet differ on which codes are final.
	}
	for _, method := range methods {
		if slices.ContainsFunc(r.on.Codes, func(code policy.Code) bool { return !makesFinal(method, code, r.to) }) {
			return false
		}
	}
	return len(r.on.Codes) > 0 && len(methods) > 0
}

func makesFinal(method string, from, to policy.Code) bool {
	final := func(code policy.Code) bool {
		// The provisioner treats RESOURCE_EXHAUSTED from CreateVolume as final.
		return code.Final() || code == policy.Code_RESOURCE_EXHAUSTED && method == policy.CreateVolume
	}
	return !final(from) && final(to)
}
