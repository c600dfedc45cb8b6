// Package health reports mounts that fall sick under running pods, and has the pod of a dead one evicted.
package health

import (
	"fmt"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

type health struct {
	stats, evict bool
	after        time.Duration
}

// New returns the health policy.
func New() policy.Policy { return &health{} }

func (p *health) Configure(s *policy.Setup) *policy.Manifest {
	// With the 5 s that a probe may take, a failure is reported within 15 s.
	every := s.Duration("every", 8*time.Second, "How often the published mounts are looked at.")
	if every < time.Second || every > time.Hour {
		s.Problem("every", "is out of range; write a duration from 1s to 1h")
	}
	p.stats = s.Bool("stats", false, "Answer NodeGetVolumeStats for a driver that cannot.")
	p.evict = s.Bool("evict", false, "Evict a controller's pod whose mount is dead, so that its replacement mounts the volume anew.")
	p.after = s.Duration("after", 30*time.Second, "How long a mount must have been dead, and its driver back, before its pod is evicted.")

	finding, publish := []policy.Fact{policy.Fact_FINDING}, []string{policy.NodePublishVolume}
	questions := []string{policy.NodeGetVolumeHealth}
	if p.stats {
		questions = append(questions, policy.NodeGetVolumeStats)
	}
	m := &policy.Manifest{
		Name: "health", Summary: "Reports mounts that fall sick under running pods, and can evict the pod of a dead one.", NeedsMounts: true, SkipsLivePublishes: true,
		Hooks: []*policy.Hook{
			{Methods: publish, WatchMs: every.Milliseconds(), Facts: finding},
			{Methods: []string{policy.NodeGetCapabilities}, AfterSuccess: true},
			{Methods: questions, Before: true, Facts: finding},
		},
	}
	if p.evict {
		m.Grants = []policy.Grant{policy.Grant_EVICT}
		m.Hooks = append(m.Hooks, &policy.Hook{Methods: publish, Before: true, Facts: []policy.Fact{policy.Fact_STALENESS}},
			&policy.Hook{Methods: publish, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_MOUNTS}})
	}
	return m
}

func (p *health) Decide(e *policy.Event) *policy.Decision {
	switch {
	case e.GetPhase() == policy.Phase_WATCH:
		return p.changed(e.GetFacts().GetFinding())
	case e.GetMethod() == policy.NodePublishVolume && e.GetPhase() == policy.Phase_BEFORE:
		return restage(e)
	case e.GetMethod() == policy.NodePublishVolume:
		return checkBind(e)
	case e.GetMethod() == policy.NodeGetCapabilities:
		return p.advertise(e)
	default:
		return answer(e)
	}
}

func (p *health) changed(f *policy.Finding) *policy.Decision {
	switch {
	case f.GetCondition() == policy.Condition_WELL:
		return policy.Report("the mount is well again")
	case f.GetCondition() != policy.Condition_DEAD:
		return policy.Report(f.GetCause())
	case !p.evict:
		return policy.Report(f.GetCause() + "; the pod needs a restart")
	}
	return &policy.Decision{
		Evict:  &policy.Evict{AfterMs: p.after.Milliseconds()},
		Reason: fmt.Sprintf("%s; the pod is to be evicted if that lasts for %s", f.GetCause(), p.after),
	}
}

// restage gives a new pod a live stage. Kubelet keeps the broken one while any pod on the node wants the volume.
func restage(e *policy.Event) *policy.Decision {
	facts := e.GetFacts()
	if facts.GetTarget().GetMounted() || facts.GetStaging().GetHealth() != policy.Health_STALE && !stageGone(facts) || !facts.GetStage().GetRestageAllowed() {
		return nil
	}
	return &policy.Decision{Restage: true, Reason: "the staging mount at " + e.GetRequest().GetStagingPath() + " is dead or gone"}
}

// checkBind keeps a pod off the bare directory that a renewal leaves when its unstage works and its stage does not.
func checkBind(e *policy.Event) *policy.Decision {
	facts := e.GetFacts()
	device := facts.GetTarget().GetDevice()
	if !stageGone(facts) || e.GetRequest().GetAccessType() == policy.AccessType_BLOCK || device == "" || device != facts.GetStaging().GetParentDevice() {
		return nil
	}
	return policy.Fail(policy.Code_FAILED_PRECONDITION, "the driver answered OK, but it bound the bare directory of the lost stage at "+
		e.GetRequest().GetStagingPath()+", so the pod would write to the node's disk").On(policy.Ground_PROOF)
}

func stageGone(facts *policy.Facts) bool {
	return facts.GetStaging() != nil && !facts.GetStaging().GetMounted() && facts.GetStage().GetLeftMount()
}
