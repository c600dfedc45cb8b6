package kube

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

const (
	// The attacher sets both before it sends an attach. It overwrites the
	// annotation at a repeated attach, and never at a detach.
	nodeIDAnnotation = "csi.alpha.kubernetes.io/node-id"
	finalizerPrefix  = "external-attacher/"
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
		var va struct {
			Metadata struct {
				Name              string            `json:"name"`
				UID               string            `json:"uid"`
				Annotations       map[string]string `json:"annotations"`
				Finalizers        []string          `json:"finalizers"`
				DeletionTimestamp string            `json:"deletionTimestamp"`
			} `json:"metadata"`
			Spec struct {
				Attacher string `json:"attacher"`
				NodeName string `json:"nodeName"`
				Source   struct {
					PersistentVolumeName string     `json:"persistentVolumeName"`
					InlineVolumeSpec     volumeSpec `json:"inlineVolumeSpec"`
				} `json:"source"`
			} `json:"spec"`
			Status struct {
				Attached bool `json:"attached"`
			} `json:"status"`
		}
		if err := json.Unmarshal(text, &va); err != nil || va.Spec.Attacher != driver {
			return va.Metadata.Name, nil, err
		}
		meta, source := va.Metadata, va.Spec.Source
		a := &attachment{
			uid: meta.UID, pv: source.PersistentVolumeName, volumeID: source.InlineVolumeSpec.CSI.VolumeHandle,
			nodeName: va.Spec.NodeName, nodeID: meta.Annotations[nodeIDAnnotation], attached: va.Status.Attached,
		}
		if meta.DeletionTimestamp != "" {
			if !slices.ContainsFunc(meta.Finalizers, func(f string) bool { return strings.HasPrefix(f, finalizerPrefix) }) {
				return meta.Name, nil, nil // detached already, and held by someone else's finalizer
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
	others := slices.DeleteFunc(slices.Clone(earlier.nodeIDs()), func(id string) bool { return id == later.nodeID })
	later.earlierIDs = others[:min(len(others), maxEarlierIDs)]
	if earlier.deleting() && later.deleting() {
		later.deletingSince = earlier.deletingSince
	}
}

// snapshot returns the attachments that keep accepts, with their volume IDs.
func (p parts) snapshot(keep func(*attachment) bool) (all []attachment, combined freshness) {
	p.attachments.view(func(s freshness) {
		p.volumes.view(func(t freshness) {
			combined = s.and(t)
			var a attachment // it escapes, so there is one for all
			for _, object := range p.attachments.objects {
				a = *object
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
			entries = append(entries, &policy.Attachment{VolumeId: a.volumeID, NodeId: id, NodeName: a.nodeName, Deleting: a.deleting(), Attached: a.attached})
		}
	}
	slices.SortFunc(entries, func(a, b *policy.Attachment) int {
		return cmp.Or(strings.Compare(a.VolumeId, b.VolumeId), strings.Compare(a.NodeName, b.NodeName), strings.Compare(a.NodeId, b.NodeId))
	})
	return entries, true
}
