package chain

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// This file keeps an operator's order in force where a call cannot be taken back (G14).

// unloadedCovers reports whether a policy without its module is taken to be for the method.
func (p *Policy) unloadedCovers(m *method.Method) bool {
	switch {
	case len(p.Covers) > 0:
		return slices.Contains(p.Covers, m.Name)
	case len(p.Match.Methods) > 0:
		return true
	case p.Own && !p.NoCreates && len(p.Match.VolumeContext) == 0:
		return m.Irreversible()
	default:
		return m.Changes()
	}
}

// addRefusal gives the link a twin that can only refuse. That is asked where the policy itself is not: under
// a bypass that its orders outlast, and where the request lacks what its match would be held against.
func (l *Link) addRefusal() {
	if !l.Own || l.Observe || !l.method.Irreversible() || len(l.hooks[Before]) == 0 {
		return
	}
	p := *l.Policy
	for _, key := range l.blindKeys() {
		key.clear(&p.Match)
	}
	twin := &Link{Policy: &p, method: l.method, ProbeMs: l.ProbeMs}
	if twin.hooks[Before] = l.hooks[Before]; l.method.Creates != "" {
		twin.hooks = l.hooks // for its notes
	}
	l.refusal, twin.refusal = twin, twin
}

// blindKeys are those of the match that may be true of the volume, and that a call on it does not carry.
func (l *Link) blindKeys() []matchKey {
	return slices.DeleteFunc(keysOf(l.Match), func(key matchKey) bool { return l.method.Creates != "" || key.carried(l.method) })
}

// Standing returns what a bypass leaves of the link at this moment: itself, its refusal, or nil.
// A call that has taken no turn can only be observed or refused.
func (c *Chain) Standing(l *Link, volumeID string, hasTurn bool) *Link {
	switch bypassed := c.bypassed(l.Name, volumeID); {
	case !bypassed && (hasTurn || l.Observe):
		return l
	case l.refusal != nil && (!bypassed || l.OutlastsBypass != nil && l.OutlastsBypass(l.method, volumeID)):
		return l.refusal
	default:
		return nil
	}
}

// matches takes what an expansion leaves out for unknown, if the link can only refuse.
func (l *Link) matches(r *policy.Request) bool {
	m := l.Match
	if l.refusal == l && l.method.Creates == "" && r.AccessMode == policy.AccessMode_ACCESS_MODE_UNSPECIFIED {
		m.AccessModes, m.FsTypes = nil, nil
	}
	return matches(m, r)
}

// ordered returns what counts of a well-formed decision. unknownVolume is set if the module was told of no PV since none could be read.
func (l *Link) ordered(d *policy.Decision, at Moment, unknownVolume error) (*policy.Decision, error) {
	// To answer a delete is another way to keep the volume.
	retains := at == Before && l.method.Delete && d.Answer != nil && slices.Contains(l.Grants, policy.Grant_SUCCEED)
	// A module cannot tell a PV that is unknown from none. If it stops the call all the same, that stands.
	if unknownVolume != nil && d.Reject == nil && !retains && l.method.Irreversible() && at == Before {
		return nil, unknownVolume
	}
	if l.refusal != l {
		return d, nil
	}
	kept := &policy.Decision{}
	if l.method.Creates != "" {
		kept.Notes = d.Notes // or a quota would never fill
	}
	switch {
	case retains:
		kept.Reason, kept.Reject = d.Reason, &policy.Error{Code: policy.Code_UNAVAILABLE}
	case d.Reject != nil && d.Ground == policy.Ground_ORDER:
		kept.Reason, kept.Reject, kept.Count = d.Reason, d.Reject, d.Count
	}
	return kept, nil
}

// GuardsDeletes reports whether the policy can refuse a delete as an order.
func GuardsDeletes(p Policy) bool {
	return slices.ContainsFunc(Methods(p), func(m *method.Method) bool { return m.Delete && link(&p, m).refusal != nil })
}

// BlindMatches warns of each key of the match that a call which the policy may refuse does not carry.
func BlindMatches(p Policy) (warnings []Problem) {
	p.Observe = false
	for _, m := range Methods(p) {
		if l := link(&p, m); l.refusal != nil {
			for _, key := range l.blindKeys() {
				warnings = append(warnings, Problem{Path: []string{"match", key.name}, Message: m.Name + " does not carry this and cannot be taken back, " +
					"so the policy may refuse it for any volume; to prevent that, leave it out of match.methods"})
			}
		}
	}
	return warnings
}
