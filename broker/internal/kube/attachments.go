package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/kube/object"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// The attacher sets such a finalizer before it sends an attach.
	finalizerPrefix = "external-attacher/"
	// maxEarlierIDs bounds the overwritten node IDs kept for one attachment.
	maxEarlierIDs = 8
)

// attachment is what is kept of a VolumeAttachment.
type attachment struct {
	uid, pv string
	// volumeID is that of an inline spec. A snapshot has it from the PV too, or
	// empty where that is not known as this driver's.
	volumeID         string
	nodeName, nodeID string
	// earlierIDs were seen in the annotation before nodeID.
	earlierIDs []string
	attached   bool
	// deletingSince is when the broker first saw it being deleted, by its own clock.
	deletingSince time.Time
	// attachFailed is the time of the attacher's latest error. Only a change of it matters.
	attachFailed string
	failedMounts *failedMounts
}

func (a attachment) deleting() bool { return !a.deletingSince.IsZero() }

// nodeIDs returns every ID under which the volume may be attached.
func (a attachment) nodeIDs() []string {
	if a.nodeID == "" {
		return a.earlierIDs
	}
	return append([]string{a.nodeID}, a.earlierIDs...)
}

func attachmentsOf(driver string) kind[attachment] {
	read := func(text json.RawMessage) (string, *attachment, error) {
		var va object.Attachment
		if err := json.Unmarshal(text, &va); err != nil || va.Spec.Attacher != driver {
			return va.Metadata.Name, nil, err
		}
		meta, source := va.Metadata, va.Spec.Source
		a := &attachment{
			uid: meta.UID, pv: source.PersistentVolumeName, volumeID: source.InlineVolumeSpec.CSI.VolumeHandle,
			nodeName: va.Spec.NodeName, nodeID: meta.Annotations.NodeID, attached: va.Status.Attached, attachFailed: va.Status.AttachError.Time,
		}
		if meta.DeletionTimestamp != nil {
			if !slices.ContainsFunc(meta.Finalizers, func(f string) bool { return strings.HasPrefix(f, finalizerPrefix) }) {
				return meta.Name, nil, nil // detached already, and kept by someone else's finalizer
			}
			a.deletingSince = time.Now()
		}
		return meta.Name, a, nil
	}
	return kind[attachment]{resource: volumeAttachments, read: read, inherit: inherit}
}

func inherit(earlier, later *attachment) {
	if earlier.uid != later.uid {
		return
	}
	others := slice.Filter(earlier.nodeIDs(), func(id string) bool { return id != later.nodeID })
	later.earlierIDs = others[:min(len(others), maxEarlierIDs)]
	if earlier.deleting() && later.deleting() {
		later.deletingSince = earlier.deletingSince
	}
	if later.failedMounts = earlier.failedMounts; later.failedMounts != nil && later.attachFailed != "" && later.attachFailed != earlier.attachFailed {
		later.failedMounts = new(*earlier.failedMounts)
		later.failedMounts.refused = true
	}
}

// snapshot returns the attachments that keep accepts, with their volume IDs.
func (p parts) snapshot(keep func(*attachment) bool) (all []attachment, combined freshness) {
	p.attachments.view(func(s freshness) {
		p.volumes.view(func(t freshness) {
			combined = s.and(t)
			var a attachment // it escapes, so there is one for all
			for _, kept := range p.attachments.objects {
				a = *kept
				if v := p.volumes.objects[a.pv]; v != nil {
					a.volumeID = v.id
				}
				if keep(&a) {
					all = append(all, a)
				}
			}
		})
	})
	return all, combined
}

// Attachments returns an entry for each node ID of the volume's VolumeAttachments.
// It adds those whose volume is not known, without a volume ID. known is false if
// attachments is off or the copy unusable.
func (c *Cluster) Attachments(volumeID string) (entries []*policy.Attachment, known bool) {
	p := c.running()
	if !p.options.Attachments {
		return nil, false
	}
	return p.entries(func(a *attachment) bool { return a.volumeID == "" || a.volumeID == volumeID })
}

func (p parts) entries(keep func(*attachment) bool) (entries []*policy.Attachment, known bool) {
	all, s := p.snapshot(keep)
	if !s.usable {
		return nil, false
	}
	for _, a := range all {
		for _, id := range a.nodeIDs() {
			entries = append(entries, &policy.Attachment{
				VolumeId: a.volumeID, NodeId: id, NodeName: a.nodeName, Deleting: a.deleting(), Attached: a.attached, MountFailedMs: a.failedMounts.countedMs(),
			})
		}
	}
	slices.SortFunc(entries, func(a, b *policy.Attachment) int {
		return cmp.Or(strings.Compare(a.VolumeId, b.VolumeId), strings.Compare(a.NodeName, b.NodeName), strings.Compare(a.NodeId, b.NodeId))
	})
	return entries, true
}

// firstReading is how long a call waits for a copy that is being read for the first time (G11).
const firstReading = time.Second

// listing is all attachments, as of one version of each mirror. The pages of a
// ListVolumes share it.
type listing struct {
	attachments, volumes uint64
	entries              []*policy.Attachment
}

// HasToken reports whether the broker knows an API server. It asks that server nothing.
func (c *Cluster) HasToken() bool {
	_, err := c.api.connect()
	return err == nil
}

// Listing returns all that Attachments does for each volume, or else why it cannot. The first call
// starts the copy and the watch for failed mounts, whatever the options say, so only the broker of the attacher that leads has them.
func (c *Cluster) Listing() (entries []*policy.Attachment, unread string) {
	c.mu.Lock()
	c.listed = !c.closed
	c.reconcile()
	p := c.parts
	c.mu.Unlock()
	if p.attachments == nil {
		return nil, "the broker is stopping"
	}
	deadline := time.Now().Add(firstReading)
	p.attachments.awaitFirstReading(context.Background(), deadline)
	p.volumes.awaitFirstReading(context.Background(), deadline)
	// The versions are read first, so a change meanwhile makes the listing look older than it is.
	now, known := &listing{}, false
	p.attachments.view(func(s freshness) { now.attachments, known = p.attachments.version, s.usable })
	p.volumes.view(func(s freshness) { now.volumes, known = p.volumes.version, known && s.usable })
	if kept := c.listing.Load(); known && kept != nil && kept.attachments == now.attachments && kept.volumes == now.volumes {
		return kept.entries, ""
	}
	if now.entries, known = p.entries(func(*attachment) bool { return true }); !known {
		return nil, cmp.Or(p.attachments.problem(), p.volumes.problem(), "they are being read")
	}
	c.listing.Store(now)
	return now.entries, ""
}

// EndListings drops the copy that Listing has started, unless an option needs it.
func (c *Cluster) EndListings() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = false
	c.reconcile()
}
