package policytest

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/policytest/cases"
)

// impossibleFact finds a fact that a broker with this config would never have.
// A case that rests on one says nothing about that broker.
func (s *caseRun) impossibleFact() (problem string) {
	f := s.Facts
	if f.FormerNode != nil && s.lacksAttachments {
		return s.Locate([]string{"facts", "formerNode"}, "the broker never knows this without kubernetes: {attachments: true}; add that to the config").String()
	}
	seen := func(p *cases.PathState) bool { return p != nil && p.State != cases.Unseen }
	for _, fact := range []struct {
		stated bool
		path   []string
	}{
		{seen(f.Target), []string{"facts", "target"}},
		{seen(f.Staging), []string{"facts", "staging"}},
		{len(f.LivePublishes) > 0, []string{"facts", "livePublishes"}},
		{f.PassedBy, []string{"facts", "passedBy"}},
		{f.Disk != nil, []string{"facts", "disk"}},
		{slices.ContainsFunc(s.Answers, func(a cases.Answer) bool { return a.Disk != nil }), []string{"answers"}},
		{len(s.Watch) > 0, []string{"watch"}},
	} {
		if fact.stated && !s.seesMounts {
			return s.Locate(fact.path, "the broker knows of no mount or disk without seesMounts; set seesMounts: true, or remove this").String()
		}
	}
	return ""
}
