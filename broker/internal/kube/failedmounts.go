package kube

import (
	"encoding/json"
	"regexp"
	"time"

	"github.com/csiward/csiward/broker/internal/kube/object"
)

const (
	// countAgain is the least time between two failures that count. It is kubelet's longest back-off.
	countAgain = 2 * time.Minute
	// quietSpell ends a run of failures. Kubelet's spam filter lets a pod have one warning in five minutes.
	quietSpell = 11 * time.Minute
)

// failedStep matches the steps that need the device, and takes the PV's name, which a migrated PV keeps.
// WaitForAttach is not one of them: it only reads the VolumeAttachment.
var failedStep = regexp.MustCompile(`^(?:\(combined from similar events\): )?(?:MountVolume\.(?:MountDevice|SetUp)|` +
	`MapVolume\.(?:SetUpDevice|MapPodDevice|EvalHostSymlinks|MapBlockVolume)) failed for volume "([^"]+)"`)

// failedMounts is a run of failures on one attachment. Its times are those at which the Events
// arrived, so no node's clock matters.
type failedMounts struct {
	first, counted, last time.Time
	// refused is set once an attach has failed after the failure that counted.
	refused bool
}

// with adds a failure. Ever fewer count, since a mount that an attach has not helped has another fault.
func (f *failedMounts) with(now time.Time) *failedMounts {
	switch {
	case f == nil || now.Sub(f.last) > quietSpell:
		return &failedMounts{first: now, counted: now, last: now}
	case now.Sub(f.counted) >= f.counted.Sub(f.first)+countAgain:
		return &failedMounts{first: f.first, counted: now, last: now}
	}
	return &failedMounts{first: f.first, counted: f.counted, last: now, refused: f.refused}
}

// countedMs is the fact Attachment.mount_failed_ms.
func (f *failedMounts) countedMs() int64 {
	if f == nil || f.refused {
		return 0
	}
	return f.counted.UnixMilli()
}

// mountWarnings follows kubelet's warnings about pods. A selector cannot ask for either of
// two reasons, FailedMount and FailedMapVolume, so it leaves out the commonest others.
func (c *Cluster) mountWarnings() kind[struct{}] {
	return kind[struct{}]{
		resource: watchedEvents, hear: c.noteFailedMount,
		selector: "source=kubelet,type=Warning,involvedObject.kind=Pod,reason!=Unhealthy,reason!=BackOff,reason!=Failed",
	}
}

// noteFailedMount keeps nothing but a mark on an attachment that exists. Tenants can write Events,
// so one counts only in the namespace of the volume's claim.
func (c *Cluster) noteFailedMount(text json.RawMessage) {
	var e object.Event
	p := c.running()
	if json.Unmarshal(text, &e) != nil || p.attachments == nil {
		return
	}
	step, owned := failedStep.FindStringSubmatch(e.Message), false
	if step == nil {
		return
	}
	p.volumes.view(func(freshness) {
		v := p.volumes.objects[step[1]]
		owned = v != nil && v.claim.Namespace == e.Metadata.Namespace
	})
	if owned {
		p.attachments.amend(
			func(a *attachment) bool { return a.pv == step[1] && a.nodeName == e.Source.Host && a.attached },
			func(a *attachment) { a.failedMounts = a.failedMounts.with(time.Now()) },
		)
	}
}
