// Package diskcheck keeps a pod off a disk that is not its volume's.
package diskcheck

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/wayout"
)

const (
	deviceWait = 30 * time.Second
	// identityKey has the ID of the volume's filesystem.
	identityKey  = "filesystem"
	identityKeep = 30 * 24 * time.Hour
	// maxIdentityBytes keeps a node with many short-lived volumes far below the core's limits on notes.
	maxIdentityBytes, identityOverhead = 1 << 20, 200
)

type diskcheck struct{ deviceKey, sharedDisk, identity string }

// New returns the diskcheck policy.
func New() policy.Policy { return &diskcheck{} }

func (p *diskcheck) Configure(s *policy.Setup) *policy.Manifest {
	p.deviceKey = s.String("deviceKey", "", "The key of publish_context that names the device. A first mount waits for it.")
	p.sharedDisk = s.Choice("sharedDisk", []string{"refuse", "report"}, "What to do when a volume shows the disk of another live volume.")
	p.identity = s.Choice("identity", []string{"report", "refuse", "off"}, "What to do when a volume comes back with another filesystem.")
	setUp := []string{policy.NodeStageVolume, policy.NodePublishVolume}
	hooks := []*policy.Hook{
		{Methods: setUp, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_PAST, policy.Fact_DISK, policy.Fact_MOUNTS, policy.Fact_SHARED_NOTES}},
		{Methods: []string{policy.NodeUnstageVolume, policy.NodeUnpublishVolume}, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_SHARED_NOTES}},
	}
	if p.deviceKey != "" {
		hooks = append(hooks, &policy.Hook{Methods: setUp, Before: true, Facts: []policy.Fact{policy.Fact_PAST}})
	}
	return &policy.Manifest{
		Name: "diskcheck", Summary: "Keeps a pod off a disk that is another volume's or the node's, or is not ready.", NeedsMounts: true, Hooks: hooks,
		SkipsLivePublishes: true,
	}
}

func (p *diskcheck) Decide(e *policy.Event) *policy.Decision {
	switch {
	case e.GetKind() == policy.Kind_TEARDOWN:
		return policy.Remember(forget(e)...)
	case e.GetPhase() == policy.Phase_BEFORE:
		return p.awaitDevice(e)
	case e.GetFacts().GetDisk() != nil:
		return p.judge(e, e.GetFacts().GetDisk())
	}
	return nil
}

func (p *diskcheck) awaitDevice(e *policy.Event) *policy.Decision {
	request := e.GetRequest()
	device := request.GetPublishContext()[p.deviceKey]
	staged := e.GetMethod() == policy.NodePublishVolume && request.GetStagingPath() != "" && request.GetAccessType() != policy.AccessType_BLOCK
	switch {
	case staged || e.GetFacts().GetPast().GetHistory() == policy.History_REPEAT:
		return nil
	case !strings.HasPrefix(device, "/dev/"):
		return policy.Report(fmt.Sprintf("publish_context has no path under /dev at %q, so nothing is awaited; check deviceKey", p.deviceKey))
	}
	return &policy.Decision{
		Reason: "the call waits for " + device, Ground: policy.Ground_SUSPICION,
		Schedule: &policy.Schedule{AwaitDevice: device, AwaitDeviceMs: deviceWait.Milliseconds()},
	}
}

func (p *diskcheck) judge(e *policy.Event, disk *policy.Disk) *policy.Decision {
	staging := e.GetFacts().GetStaging()
	bindsStage := e.GetMethod() == policy.NodePublishVolume && staging.GetMounted() && staging.GetDevice() == disk.GetDevice()
	predatesBroker := e.GetFacts().GetPast().GetHistory() == policy.History_REPEAT && e.SharedNote(leftoverKey(e)) == nil
	accepted := disk.GetAccepted() || bindsStage || predatesBroker
	fault := wrongDevice(e, disk)
	switch {
	case fault != "" && accepted:
		return policy.Report(fault + "; the volume may be in use, so it is left as it is")
	case disk.GetNodePath() != "", fault != "" && p.sharedDisk == "refuse":
		path := cmp.Or(e.GetRequest().GetTargetPath(), e.GetRequest().GetStagingPath())
		return refuse(e, fault+"; once that is mended, unmount "+path).On(policy.Ground_PROOF)
	}
	d := p.checkIdentity(e, disk.GetFilesystemId(), accepted)
	if d.GetFail() != nil || accepted {
		return d
	}
	if fault == "" && disk.GetOtherMount() != "" {
		fault = fmt.Sprintf("the volume's device %s is also mounted at %s", disk.GetDevice(), disk.GetOtherMount())
	}
	d.Reason, d.Notes = cmp.Or(d.GetReason(), fault), append(d.Notes, claim(e, disk)...)
	return d
}

func wrongDevice(e *policy.Event, d *policy.Disk) string {
	switch other := cmp.Or(d.GetOtherVolumeId(), claimant(e, d)); {
	case d.GetNodePath() != "":
		return fmt.Sprintf("the driver mounted device %s, which holds the node's own %.200s", d.GetDevice(), d.GetNodePath())
	case other != "":
		return fmt.Sprintf("the driver mounted device %s, which already backs volume %.240s", d.GetDevice(), other)
	}
	return ""
}

func (p *diskcheck) checkIdentity(e *policy.Event, id string, accepted bool) *policy.Decision {
	known := e.VolumeNote(identityKey)
	full := known == nil && e.Total(identityKey) >= maxIdentityBytes
	if p.identity == "off" || id == "" || full || id == known.GetText() && accepted {
		return policy.Remember()
	}
	note := policy.SetNote(identityKey, id, identityKeep)
	note.Summed, note.Number = true, int64(identityOverhead+len(e.GetRequest().GetVolumeId()))
	d := policy.Remember(note)
	if known == nil || id == known.GetText() {
		return d
	}
	d.Reason = fmt.Sprintf("the volume had filesystem %s on this node and now has %s, so it was formatted or is another disk", known.GetText(), id)
	if p.identity == "refuse" && !accepted {
		return refuse(e, d.GetReason()+"; to accept the new one, run: "+wayout.ReleaseCommand(e))
	}
	return d
}

// refuse uses a code that is not final, so that kubelet sends a teardown for a mount that was not undone.
func refuse(e *policy.Event, fault string) *policy.Decision {
	d := policy.Fail(policy.Code_UNAVAILABLE, fault+"; "+wayout.Bypass(e))
	d.Notes = markLeftover(e)
	return d
}
