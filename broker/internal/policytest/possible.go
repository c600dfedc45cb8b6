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
	var path []string
	switch {
	case s.seesMounts:
		return ""
	case f.NeedsMounts != "":
		path = []string{"facts", f.NeedsMounts}
	case slices.ContainsFunc(s.Answers, func(a cases.Answer) bool { return a.Disk != nil }):
		path = []string{"answers"}
	case len(s.Watch) > 0:
		path = []string{"watch"}
	default:
		return ""
	}
	return s.Locate(path, "the broker knows of no mount or disk without seesMounts; set seesMounts: true, or remove this").String()
}
