package evidence

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// watchLag is how long an attach may take to show in the cluster's attachments.
const watchLag = 2 * time.Minute

// VolumeAttachments is the cluster's own record of attachments. It answers from memory.
type VolumeAttachments interface {
	// Attachments returns the volume's, if they are known. An entry without a volume ID may be of any volume.
	Attachments(volumeID string) (entries []*policy.Attachment, known bool)
	// HasToken reports whether there is a cluster to ask.
	HasToken() bool
	// Listing returns all, sorted by volume, or else why they are not known. The caller must not change them.
	Listing() (entries []*policy.Attachment, unread string)
	// FormerNode returns the fact for a detach, or nil. With node IDs it says
	// since when their attachment is known to be being deleted.
	FormerNode(volumeID, nodeID string) (former *policy.FormerNode, deletingSince time.Time)
}

// Attachments returns the fact of that name.
func (c *Call) Attachments() *policy.Attachments {
	if c.Method.Name == policy.ListVolumes {
		return c.page(c.Request.StartingToken, int(c.Request.MaxEntries))
	}
	volume := c.Request.VolumeId
	if volume == "" {
		return &policy.Attachments{JournalOnly: c.Method.Name == policy.ControllerGetCapabilities && c.journalOnly()}
	}
	records := c.RecordsOf(volume, method.Attach)
	listed, known := c.listed(volume)
	fact := &policy.Attachments{Entries: c.merge(listed, known, records)}
	// Without the cluster, the journal is enough to tell an ordinary detach.
	ordinary := !known && !c.Record().Success.IsZero()
	if c.Method.Name == policy.ControllerUnpublishVolume && c.VolumeAttachments != nil && !ordinary {
		fact.FormerNode = c.formerNode(records)
	}
	return fact
}

func (s Source) journalOnly() bool {
	return s.VolumeAttachments == nil || !s.VolumeAttachments.HasToken()
}

// listed returns the cluster's attachments. known is set if they are available.
func (s Source) listed(volume string) (entries []*policy.Attachment, known bool) {
	if s.VolumeAttachments == nil {
		return nil, false
	}
	return s.VolumeAttachments.Attachments(volume)
}

// merge returns the cluster's attachments with the records, sorted by volume and node.
func (s Source) merge(listed []*policy.Attachment, known bool, records []journal.Record) []*policy.Attachment {
	merged := map[journal.Key]*policy.Attachment{}
	for _, a := range listed {
		key := journal.Key{Subject: method.Attach, Volume: a.VolumeId, Location: a.NodeId}
		if other := merged[key]; other == nil || other.Deleting { // of two under one ID, the live one counts
			merged[key] = a.CloneVT()
		}
	}
	for _, r := range records {
		// A record that the cluster lacks was detached through another replica,
		// unless it is too new to show or the cluster cannot tell its volume.
		unexplained := merged[journal.Key{Subject: method.Attach, Location: r.Location}] != nil
		if r.Subject == method.Attach && merged[r.Key] == nil && (!known || unexplained || s.InDoubt(r) || time.Since(lastAttach(r)) < watchLag) {
			merged[r.Key] = &policy.Attachment{VolumeId: r.Volume, NodeId: r.Location}
		}
		if a := merged[r.Key]; a != nil {
			a.AttachedAs = r.AttachedAs
			if !r.Success.IsZero() && !r.Success.Closing && !a.Deleting {
				a.ConfirmedMs = r.Success.At.UnixMilli()
			}
		}
	}
	entries := slices.SortedFunc(maps.Values(merged), func(a, b *policy.Attachment) int {
		return cmp.Or(cmp.Compare(a.VolumeId, b.VolumeId), cmp.Compare(a.NodeId, b.NodeId))
	})
	return slices.DeleteFunc(entries, func(a *policy.Attachment) bool { return a.VolumeId == "" })
}

func lastAttach(r journal.Record) time.Time {
	if r.Intent.Renewed.After(r.Success.At) {
		return r.Intent.Renewed
	}
	return r.Success.At
}

// formerNode checks the cluster's proof against the journal. A watch can lag
// without a sign, but any new attach under a former ID passed through this broker.
func (c *Call) formerNode(records []journal.Record) *policy.FormerNode {
	former, deletingSince := c.VolumeAttachments.FormerNode(c.Request.VolumeId, c.Request.NodeId)
	for _, r := range records {
		named := slices.Contains(former.GetNodeIds(), r.Location) || slices.Contains(former.GetNodeIds(), r.AttachedAs)
		if named && (len(r.Open) > 0 || lastAttach(r).After(deletingSince)) {
			return &policy.FormerNode{Doubt: fmt.Sprintf("an attach to %q has run since its VolumeAttachment began to be deleted", r.Location)}
		}
	}
	return former
}
