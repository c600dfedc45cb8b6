// Command protect-volumes is a csiward policy: it refuses to delete the volumes
// that are listed, or whose PersistentVolume has a label.
package main

import (
	"slices"
	"strconv"
	"strings"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

func init() { module.Register(func() policy.Policy { return &protection{} }) }

func main() { module.Serve() }

type protection struct{ volumeIDs, labels []string }

func (p *protection) Configure(s *policy.Setup) *policy.Manifest {
	p.volumeIDs = s.Strings("volumeIds", "Protected volume IDs; a * at the end stands for any rest.")
	p.labels = s.Strings("labels", "Protecting PV labels, each as key=value, or a key with any value.")
	if len(p.volumeIDs)+len(p.labels) == 0 {
		s.Problem("", "protects nothing; set volumeIds, labels or both")
	}
	// An entry that could never match would protect nothing, and nobody would notice.
	for _, id := range p.volumeIDs {
		if id == "" || strings.Contains(strings.TrimSuffix(id, "*"), "*") {
			s.Problem("volumeIds", strconv.Quote(id)+" can match no volume; write an ID, or the start of one and then *")
		}
	}
	for _, label := range p.labels {
		if key, value, _ := strings.Cut(label, "="); key == "" || strings.ContainsAny(key+value, " :,=!*") {
			s.Problem("labels", strconv.Quote(label)+" can match no label; write key=value, or a key alone")
		}
	}
	hook := &policy.Hook{Methods: []string{policy.DeleteVolume}, Before: true}
	if len(p.labels) > 0 {
		hook.Facts = []policy.Fact{policy.Fact_PERSISTENT_VOLUME}
	}
	return &policy.Manifest{Name: "protect-volumes", Version: "1.0.0", Summary: "Refuses to delete protected volumes.", Hooks: []*policy.Hook{hook}}
}

func (p *protection) Decide(e *policy.Event) *policy.Decision {
	id, pv := e.GetRequest().GetVolumeId(), e.GetFacts().GetPersistentVolume()
	listed := func(entry string) bool {
		prefix, open := strings.CutSuffix(entry, "*")
		return id == entry || open && strings.HasPrefix(id, prefix)
	}
	if slices.ContainsFunc(p.volumeIDs, listed) {
		return policy.Reject(policy.Code_FAILED_PRECONDITION, "volume "+strconv.Quote(id)+" is protected; take it out of volumeIds to delete it")
	}
	// A volume with no PV has no labels. Where the PV cannot be known, the broker itself stops the delete.
	for _, label := range p.labels {
		key, wanted, exact := strings.Cut(label, "=")
		if value, has := pv.GetLabels()[key]; has && (!exact || value == wanted) {
			return policy.Reject(policy.Code_FAILED_PRECONDITION, "PersistentVolume "+pv.GetName()+" is protected; remove its label "+key+" to delete it")
		}
	}
	return nil
}
