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
	// refusalKeep ends a refusal that neither a teardown nor a repeat has followed.
	refusalKeep = 24 * time.Hour
)

type diskcheck struct{ deviceKey, identity string }

// New returns the diskcheck policy.
func New() policy.Policy { return &diskcheck{} }

func (p *diskcheck) Configure(s *policy.Setup) *policy.Manifest {
	p.deviceKey = s.String("deviceKey", "", "The key of publish_context that names the device. A first mount waits for it.")
	p.identity = s.Choice("identity", []string{"report", "refuse", "off"}, "What to do when a volume comes back with another filesystem.")
	setUp := []string{policy.NodeStageVolume, policy.NodePublishVolume}
	return &policy.Manifest{
		Name: "diskcheck", Summary: "Keeps a pod off a disk that is another volume's or the node's, or is not ready.", NeedsMounts: true,
		Hooks: []*policy.Hook{
			{Methods: setUp, Before: true, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_PAST, policy.Fact_NOTES}},
			{Methods: setUp, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_DISK, policy.Fact_MOUNTS, policy.Fact_SHARED_NOTES}},
			{Methods: []string{policy.NodeUnstageVolume, policy.NodeUnpublishVolume}, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_SHARED_NOTES}},
		},
	}
}

func (p *diskcheck) Decide(e *policy.Event) *policy.Decision {
	switch {
	case e.GetKind() == policy.Kind_TEARDOWN && (e.VolumeNote(policy.HeldKey) != nil || e.SharedNote(leftoverKey(e)) != nil):
		return policy.Remember(policy.ClearNote(policy.HeldKey), &policy.NoteChange{Key: leftoverKey(e), Shared: true, Clear: true})
	case e.GetPhase() == policy.Phase_BEFORE:
		return p.before(e)
	case e.GetFacts().GetDisk() != nil:
		return p.after(e, e.GetFacts().GetDisk())
	}
	return nil
}

func (p *diskcheck) before(e *policy.Event) *policy.Decision {
	past, request := e.GetFacts().GetPast(), e.GetRequest()
	if held := e.VolumeNote(policy.HeldKey); held != nil && past.GetLastSuccessMs() == 0 {
		// The driver would format, check or grow that disk again.
		d := policy.Reject(policy.Code_UNAVAILABLE, refusal(e, held.GetText()))
		if held.GetExpiresMs()-e.GetNowMs() < refusalKeep.Milliseconds()/2 {
			d.Notes = []*policy.NoteChange{policy.SetNote(policy.HeldKey, held.GetText(), refusalKeep)}
		}
		return d
	}
	device := request.GetPublishContext()[p.deviceKey]
	staged := e.GetMethod() == policy.NodePublishVolume && request.GetStagingPath() != "" && request.GetAccessType() != policy.AccessType_BLOCK
	switch {
	case p.deviceKey == "" || staged || past.GetHistory() == policy.History_REPEAT:
		return nil
	case !strings.HasPrefix(device, "/dev/"):
		return policy.Report(fmt.Sprintf("publish_context has no path under /dev at %q, so nothing is awaited; check deviceKey", p.deviceKey))
	}
	return &policy.Decision{
		Reason:   "the call waits for " + device,
		Schedule: &policy.Schedule{AwaitDevice: device, AwaitDeviceMs: deviceWait.Milliseconds()},
	}
}

func (p *diskcheck) after(e *policy.Event, disk *policy.Disk) *policy.Decision {
	staging := e.GetFacts().GetStaging()
	bindsStage := e.GetMethod() == policy.NodePublishVolume && staging.GetMounted() && staging.GetDevice() == disk.GetDevice()
	predatesBroker := e.GetFacts().GetPast().GetHistory() == policy.History_REPEAT && e.SharedNote(leftoverKey(e)) == nil
	accepted := disk.GetAccepted() || bindsStage || predatesBroker
	switch fault := wrongDevice(e, disk); {
	case fault != "" && accepted:
		return policy.Report(fault + "; the volume may be in use, so it is left as it is")
	case fault != "":
		d := refuse(e, fault)
		d.Notes = append(d.Notes, markLeftover(e)...)
		return d
	}
	d := p.checkIdentity(e, disk.GetFilesystemId(), accepted)
	if d.GetReason() == "" && disk.GetOtherMount() != "" && !accepted {
		d.Reason = fmt.Sprintf("the volume's device %s is also mounted at %s", disk.GetDevice(), disk.GetOtherMount())
	}
	if d.GetFail() == nil && !accepted {
		d.Notes = append(d.Notes, claim(e, disk)...)
	}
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
		return refuse(e, d.GetReason())
	}
	return d
}

// refuse uses a code that is not final, so that kubelet sends the teardown which ends the refusal.
func refuse(e *policy.Event, fault string) *policy.Decision {
	d := policy.Fail(policy.Code_UNAVAILABLE, refusal(e, fault))
	d.Notes = []*policy.NoteChange{policy.SetNote(policy.HeldKey, strings.ToValidUTF8(fault[:min(len(fault), 1000)], ""), refusalKeep)}
	return d
}

func refusal(e *policy.Event, fault string) string {
	path := cmp.Or(e.GetRequest().GetTargetPath(), e.GetRequest().GetStagingPath())
	return fmt.Sprintf("%s; once that is mended, unmount anything left at %s and run: %s; %s", fault, path, wayout.ReleaseCommand(e), wayout.Bypass(e))
}
