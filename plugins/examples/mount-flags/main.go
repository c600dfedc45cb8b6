// Command mount-flags is a csiward policy: it adds and removes mount flags by a
// volume's attributes.
package main

import (
	"slices"
	"strings"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &mountFlags{} }) }

func main() { module.Serve() }

type mountFlags struct{ rules []rule }

type rule struct {
	attribute           string
	values, add, remove []string
}

func readRule(s *policy.Settings) rule {
	r := rule{
		attribute: s.String("attribute", "", "A key of the volume's attributes."),
		values:    s.Strings("values", "The attribute must have one of these values. Unset means any."),
		add:       policy.SplitFlags(s.Strings("add", "The mount flags to add.")),
		remove:    policy.SplitFlags(s.Strings("remove", "The mount flags to remove, whole or by the name before =.")),
	}
	if r.attribute == "" {
		s.Problem("attribute", "is required; name a key of the volume's attributes")
	}
	if len(r.add)+len(r.remove) == 0 {
		s.Problem("", "changes nothing; set add, remove or both")
	}
	return r
}

func (p *mountFlags) Configure(s *policy.Setup) *policy.Manifest {
	p.rules = policy.Objects(s.Settings, "rules", "Every rule that matches a volume applies.", readRule)
	if len(p.rules) == 0 {
		s.Problem("rules", "is required; list at least one rule")
	}
	return &policy.Manifest{
		Name: "mount-flags", Version: "1.0.0", Summary: "Adds and removes mount flags by a volume's attributes.",
		Hooks: []*policy.Hook{{
			Methods: []string{policy.NodeStageVolume, policy.NodePublishVolume}, Before: true, Facts: []policy.Fact{policy.Fact_PAST},
		}},
	}
}

func (p *mountFlags) Decide(e *policy.Event) *policy.Decision {
	request := e.GetRequest()
	// The broker gives a repeat the flags that its mount was made with.
	if request.GetAccessType() != policy.AccessType_FILESYSTEM || e.GetFacts().GetPast().GetHistory() == policy.History_REPEAT {
		return nil
	}
	var matched, add, remove []string
	for _, r := range p.rules {
		if value, has := request.GetVolumeContext()[r.attribute]; has && (len(r.values) == 0 || slices.Contains(r.values, value)) {
			matched, add, remove = append(matched, r.attribute+"="+value), append(add, r.add...), append(remove, r.remove...)
		}
	}
	if len(matched) == 0 {
		return nil
	}
	return &policy.Decision{
		Reason: "the volume has " + strings.Join(matched, " and "),
		Edit:   &policy.Edits{AddMountFlags: add, RemoveMountFlags: remove},
	}
}
