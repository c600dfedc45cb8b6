package mountcheck

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/settle"
	"github.com/csiward/csiward/policies/internal/wayout"
)

const isStale = "is stale: its server or daemon is gone"

// beforePublish lets the driver have its say, since some repair a stage inside
// the publish, also one that hangs, and others bind it without a touch.
func (p *mountcheck) beforePublish(e *policy.Event) *policy.Decision {
	facts, fault := e.GetFacts(), p.stageFault(e)
	switch {
	case facts.GetTarget().GetMounted():
		return nil // It may be serving a pod, and the driver may be about to repair it.
	case facts.GetStaging().GetHealth() == policy.Health_HUNG:
		return policy.Report(p.silence("the staging mount at " + e.GetRequest().GetStagingPath()))
	case fault == "" || !p.restage:
		return nil
	case facts.GetStage().GetRestageAllowed():
		return &policy.Decision{Restage: true, Reason: fault}
	}
	return policy.Report(fault + "; " + p.restageAdvice(e))
}

func (p *mountcheck) afterPublish(e *policy.Event) *policy.Decision {
	target, at := e.GetFacts().GetTarget(), e.GetRequest().GetTargetPath()
	stageFault := p.stageFault(e)
	switch {
	case target == nil && p.expect == "any":
		return nil
	case target == nil:
		return policy.Report(at + " was not checked: it is a symlink, or no shared mount covers it in the broker's view")
	case !target.GetMounted() || below(target.GetMountPoint(), at):
		return p.notAMount(e)
	case stageFault != "" && boundFromStage(e):
		return fail(fmt.Sprintf("%s was bound from a broken stage: %s; %s; %s", at, stageFault, p.restageAdvice(e), wayout.Bypass(e))).On(policy.Ground_PROOF)
	case target.GetHealth() == policy.Health_STALE:
		return fail(fmt.Sprintf("%s %s; to accept it unprobed, set probe: 0s", at, isStale)).On(policy.Ground_PROOF)
	case p.expect == "device" && onDevice(e, target.GetParentDevice()):
		return fail(fmt.Sprintf("%s is on the node's own filesystem (device %s); if the driver means that, set expect: mount", at, target.GetDevice()))
	case target.GetDamage() != policy.Damage_UNDAMAGED:
		return damaged(e)
	case target.GetHealth() == policy.Health_HUNG && ownFUSE(target):
		return policy.Report(at + " is a FUSE mount that has not answered yet; its daemon may be a container of the pod")
	case target.GetHealth() == policy.Health_HUNG && p.refuseSlow:
		// There is no proof: the mount may serve the pod, or come back.
		return fail(p.silence(at) + "; if it is only slow, raise probe, or set slow: report").On(policy.Ground_SUSPICION)
	case target.GetHealth() == policy.Health_HUNG:
		return policy.Report(p.silence(at))
	case stageFault != "":
		return policy.Report(fmt.Sprintf("%s, but %s does not depend on it", stageFault, at))
	}
	return nil
}

func (p *mountcheck) notAMount(e *policy.Event) *policy.Decision {
	target, at := e.GetFacts().GetTarget(), e.GetRequest().GetTargetPath()
	const ifMeant = "if it publishes a plain directory, set expect: any, or leave the volume out with match"
	switch {
	case p.expect == "any", isBlock(e) && target.GetDeviceNode():
		return nil
	case target.GetMounted():
		return fail(fmt.Sprintf("%s is not a mount; only %s is; %s", at, target.GetMountPoint(), ifMeant))
	}
	return settle.First(p.settle, fail(fmt.Sprintf(
		"%s is not a mount after %s; the driver may have mounted it in its own namespace only; if it mounts later, raise settle; %s", at, p.settle, ifMeant),
	).On(unmountedGround(target)))
}

// damaged refuses only a new writer. A reader may still get what it needs, and
// failing a repeat takes nothing from the pod that has the mount.
func damaged(e *policy.Event) *policy.Decision {
	r, target := e.GetRequest(), e.GetFacts().GetTarget()
	what := "turned read-only"
	if target.GetDamage() == policy.Damage_SHUT_DOWN {
		what = "shut down"
	}
	fault := fmt.Sprintf("the %s filesystem at %s (device %s) has %s since it was mounted", target.GetFsType(), r.GetTargetPath(), target.GetDevice(), what)
	reader := r.GetReadonly() || e.GetEdits().GetReadonly() || r.GetAccessMode().ReaderOnly() ||
		slices.Contains(policy.SplitFlags(slices.Concat(r.GetMountFlags(), e.GetEdits().GetAddMountFlags())), "ro")
	if reader || isBlock(e) || e.GetFacts().GetPast().GetLastSuccessMs() != 0 {
		return policy.Report(fault)
	}
	return fail(fault + "; see the kernel's log, and stop the volume's pods on this node so that it is mounted anew; " + wayout.Bypass(e)).On(policy.Ground_PROOF)
}

// stageFault says what is wrong with a stage that is gone or stale.
func (p *mountcheck) stageFault(e *policy.Event) string {
	staging, subject := e.GetFacts().GetStaging(), "the staging mount at "+e.GetRequest().GetStagingPath()
	expected := e.GetFacts().GetStage().GetLeftMount() || p.stageMounts && !isBlock(e) || p.expect == "device" && bindsBareStage(e)
	switch {
	case staging.GetHealth() == policy.Health_STALE:
		return subject + " " + isStale
	case staging != nil && !staging.GetMounted() && expected:
		return subject + " is gone"
	}
	return ""
}

// bindsBareStage reports whether the target shows the empty staging directory itself, which needs no record of the
// stage. Only the last two names are compared, since the filesystem may have another path to that directory.
func bindsBareStage(e *policy.Event) bool {
	staging, at := e.GetFacts().GetStaging(), path.Clean(e.GetRequest().GetStagingPath())
	return staging.GetEmpty() && onDevice(e, staging.GetParentDevice()) &&
		strings.HasSuffix(e.GetFacts().GetTarget().GetRoot(), path.Join("/", path.Base(path.Dir(at)), path.Base(at)))
}

// boundFromStage reports whether the target shares the fault of a stage that is
// stale, or is the empty directory of one that is gone.
func boundFromStage(e *policy.Event) bool {
	staging := e.GetFacts().GetStaging()
	if staging.GetMounted() {
		return e.GetFacts().GetTarget().GetHealth() == policy.Health_STALE
	}
	return onDevice(e, staging.GetParentDevice())
}

// onDevice is false for a raw block target: a bound device file can be on any filesystem.
func onDevice(e *policy.Event, device string) bool {
	return !isBlock(e) && device != "" && e.GetFacts().GetTarget().GetDevice() == device
}

func (p *mountcheck) restageAdvice(e *policy.Event) string {
	switch stage := e.GetFacts().GetStage(); {
	case !p.restage:
		return "set restage: true to have it staged again"
	case stage == nil:
		return "restage is not done: the broker has no record of the stage"
	case stage.GetRestageProblem() == "":
		return "restage has not restored it"
	default:
		return "restage is not done: " + stage.GetRestageProblem()
	}
}

func (p *mountcheck) silence(subject string) string {
	return fmt.Sprintf("%s does not answer within %s", subject, p.probe)
}

// ownFUSE reports whether the mount is FUSE and no bind, so that the publish made it.
func ownFUSE(m *policy.Mount) bool {
	return (m.GetFsType() == "fuse" || strings.HasPrefix(m.GetFsType(), "fuse.")) && !m.GetMountedElsewhere()
}

// below reports whether mountPoint lies under target and is not target itself. The paths cannot simply
// be compared, because the mount table resolves symlinks in the parent directories.
func below(mountPoint, target string) bool {
	target = path.Clean(target)
	return mountPoint != "" && (path.Base(mountPoint) != path.Base(target) || strings.HasPrefix(mountPoint, target+"/"))
}
