// Package mountcheck checks a driver's OK against the mount table.
package mountcheck

import (
	"fmt"
	"strings"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/settle"
)

// maxProbe is the core's cap on a probe.
const maxProbe = time.Minute

type mountcheck struct {
	expect                           string
	restage, stageMounts, refuseSlow bool
	settle, probe                    time.Duration
}

// New returns the mountcheck policy.
func New() policy.Policy { return &mountcheck{} }

func (p *mountcheck) Configure(s *policy.Setup) *policy.Manifest {
	p.expect = s.Choice("expect", []string{"device", "mount", "any"},
		"A published target is a mount that is not on its parent's filesystem (device), any mount (mount), or may be a plain directory (any).")
	p.restage = s.Bool("restage", false, "Before a publish, repeat a stage whose mount is gone or dead.")
	p.stageMounts = s.Choice("stage", []string{"any", "mount"}, "With mount, fail an OK filesystem stage that mounted nothing.") == "mount"
	p.settle = settle.Read(s.Settings)
	p.probe = s.Duration("probe", 5*time.Second, "How long a mount has to answer. With 0s no mount is touched.")
	p.refuseSlow = s.Choice("slow", []string{"refuse", "report"}, "What to do about a published mount that does not answer the probe.") == "refuse"
	if p.probe > maxProbe || p.probe > 0 && p.probe < time.Millisecond {
		s.Problem("probe", "is out of range; write a duration from 1ms to 1m, or 0s for no probe")
	}

	mounts, health := []policy.Fact{policy.Fact_MOUNTS}, policy.Fact_STALENESS
	if p.probe == 0 {
		health = policy.Fact_MOUNTS
	}
	publish := []string{policy.NodePublishVolume}
	hooks := []*policy.Hook{
		{Methods: publish, Before: true, AfterSuccess: true, Facts: []policy.Fact{health}, ProbeMs: p.probe.Milliseconds(), NoRestage: !p.restage},
		{Methods: publish, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_PAST}},
		{Methods: []string{policy.NodeUnpublishVolume}, AfterSuccess: true, Facts: mounts},
		{Methods: []string{policy.NodeUnstageVolume}, Before: true, AfterSuccess: true, Facts: mounts},
	}
	if p.stageMounts {
		hooks = append(hooks, &policy.Hook{Methods: []string{policy.NodeStageVolume}, AfterSuccess: true, Facts: mounts})
	}
	return &policy.Manifest{
		Name: "mountcheck", Summary: "Checks that an OK publish gave a working mount, and an OK teardown left none.", NeedsMounts: true, Hooks: hooks,
		SkipsLivePublishes: true,
	}
}

func (p *mountcheck) Decide(e *policy.Event) *policy.Decision {
	facts, before := e.GetFacts(), e.GetPhase() == policy.Phase_BEFORE
	switch method := e.GetMethod(); {
	case method == policy.NodePublishVolume && before:
		return p.beforePublish(e)
	case method == policy.NodePublishVolume:
		return p.afterPublish(e)
	case method == policy.NodeStageVolume:
		return p.afterStage(e)
	case method == policy.NodeUnpublishVolume:
		return checkUnmounted(facts.GetTarget())
	case !before:
		return checkUnmounted(facts.GetStaging())
	case len(facts.GetLivePublishes()) > 0:
		at := strings.Join(facts.GetLivePublishes(), ", ")
		return policy.Reject(policy.Code_UNAVAILABLE, "the volume is still published at "+at).On(policy.Ground_SUSPICION)
	}
	return nil
}

func (p *mountcheck) afterStage(e *policy.Event) *policy.Decision {
	staging := e.GetFacts().GetStaging()
	if staging == nil || staging.GetMounted() || isBlock(e) {
		return nil
	}
	fault := fmt.Sprintf("nothing is mounted at %s after %s", e.GetRequest().GetStagingPath(), p.settle)
	if len(e.GetFacts().GetLivePublishes()) > 0 {
		return policy.Report("the driver answered OK, but " + fault + "; the running pods keep their own mounts")
	}
	return settle.First(p.settle, fail(fault+"; if the driver mounts later, raise settle; if it means that, set stage: any").On(unmountedGround(staging)))
}

func checkUnmounted(m *policy.Mount) *policy.Decision {
	if !m.GetMounted() {
		return nil
	}
	return policy.Fail(policy.Code_UNAVAILABLE, "the driver answered OK, but "+m.GetMountPoint()+" is still mounted").On(policy.Ground_SUSPICION)
}

// unmountedGround is proof only where the pod would get nothing. What a driver has put
// in a plain directory may be the volume, so there the setting is all that speaks against it.
func unmountedGround(m *policy.Mount) policy.Ground {
	if m.GetEmpty() {
		return policy.Ground_PROOF
	}
	return policy.Ground_ORDER
}

func fail(fault string) *policy.Decision {
	return policy.Fail(policy.Code_FAILED_PRECONDITION, "the driver answered OK, but "+fault)
}

func isBlock(e *policy.Event) bool { return e.GetRequest().GetAccessType() == policy.AccessType_BLOCK }
