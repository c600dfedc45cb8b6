// Package mountcheck holds a driver's OK against the mount table.
package mountcheck

import (
	"fmt"
	"path"
	"strings"

	"github.com/csiward/csiward/plugins/policy"
)

type mountcheck struct{ ownDevice, restage bool }

// New returns the mountcheck policy.
func New() policy.Policy { return &mountcheck{} }

func (p *mountcheck) Configure(s *policy.Setup) *policy.Manifest {
	p.ownDevice = s.Choice("expect", []string{"device", "mount"},
		"A published target is a mount that is not on its parent's filesystem (device), or any mount (mount).") == "device"
	p.restage = s.Bool("restage", false, "Repeat a stage whose mount is gone, instead of refusing the publish.")
	mounts := []policy.Fact{policy.Fact_MOUNTS}
	return &policy.Manifest{
		Name: "mountcheck", Summary: "Checks that an OK publish gave a working mount, and an OK teardown left none.", NeedsMounts: true,
		Hooks: []*policy.Hook{
			{Methods: []string{policy.NodePublishVolume}, Before: true, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_STALENESS}},
			{Methods: []string{policy.NodeUnpublishVolume}, AfterSuccess: true, Facts: mounts},
			{Methods: []string{policy.NodeUnstageVolume}, Before: true, AfterSuccess: true, Facts: mounts},
		},
	}
}

func (p *mountcheck) Decide(e *policy.Event) *policy.Decision {
	facts, before := e.GetFacts(), e.GetPhase() == policy.Phase_BEFORE
	switch method := e.GetMethod(); {
	case method == policy.NodePublishVolume && before:
		return p.checkStage(e)
	case method == policy.NodePublishVolume:
		return p.checkTarget(e)
	case method == policy.NodeUnpublishVolume:
		return checkUnmounted(facts.GetTarget())
	case !before:
		return checkUnmounted(facts.GetStaging())
	case len(facts.GetLivePublishes()) > 0:
		return policy.Reject(policy.Code_UNAVAILABLE, "the volume is still published at "+strings.Join(facts.GetLivePublishes(), ", "))
	}
	return nil
}

func (p *mountcheck) checkStage(e *policy.Event) *policy.Decision {
	facts, at := e.GetFacts(), e.GetRequest().GetStagingPath()
	switch staging := facts.GetStaging(); {
	case staging == nil:
		return nil
	case facts.GetTarget().GetMounted():
		return nil // It may be serving a pod, and the driver may be about to repair it.
	case sickness(staging) != "":
		return policy.Reject(policy.Code_FAILED_PRECONDITION, fmt.Sprintf("the staging mount at %s %s", at, sickness(staging)))
	case staging.GetMounted() || !facts.GetStage().GetLeftMount():
		return nil
	}
	d := policy.Reject(policy.Code_FAILED_PRECONDITION, fmt.Sprintf("the staging mount at %s is gone, so the pod would get an empty directory", at))
	d.Restage = p.restage && facts.GetStage().GetRestageAllowed()
	return d
}

func (p *mountcheck) checkTarget(e *policy.Event) *policy.Decision {
	target, at := e.GetFacts().GetTarget(), e.GetRequest().GetTargetPath()
	// A bound device node lies on the filesystem that holds the node, which may be any.
	byDevice := p.ownDevice && e.GetRequest().GetAccessType() != policy.AccessType_BLOCK
	var fault string
	switch {
	case target == nil:
		return policy.Report(fmt.Sprintf("%s was not checked: no shared mount covers it in the broker's view", at))
	case !target.GetMounted():
		fault = "is not a mount; the driver may have mounted it in its own namespace only"
	case below(target.GetMountPoint(), at):
		fault = "is not a mount; only " + target.GetMountPoint() + " is"
	case sickness(target) != "":
		fault = sickness(target)
	case byDevice && target.GetDevice() != "" && target.GetDevice() == target.GetParentDevice():
		fault = fmt.Sprintf("is on the node's own filesystem (device %s); if the driver means that, set expect: mount", target.GetDevice())
	default:
		return nil
	}
	return policy.Fail(policy.Code_FAILED_PRECONDITION, fmt.Sprintf("the driver answered OK, but %s %s", at, fault))
}

// below reports whether a mount at or below target is not at it. The mount
// table resolves symlinks among the parents, so the paths need not be equal.
func below(mountPoint, target string) bool {
	target = path.Clean(target)
	return mountPoint != "" && (path.Base(mountPoint) != path.Base(target) || strings.HasPrefix(mountPoint, target+"/"))
}

func sickness(m *policy.Mount) string {
	switch m.GetHealth() {
	case policy.Health_STALE:
		return "is stale: its server or daemon is gone"
	case policy.Health_HUNG:
		return "does not answer"
	default:
		return ""
	}
}

func checkUnmounted(m *policy.Mount) *policy.Decision {
	if !m.GetMounted() {
		return nil
	}
	return policy.Fail(policy.Code_UNAVAILABLE, fmt.Sprintf("the driver answered OK, but %s is still mounted", m.GetMountPoint()))
}
