package operation

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// maxPage is the most volumes in a page: far below the 4 MiB at which callers fail.
	maxPage = 1000
	// A token is this prefix and the last volume ID given out. It holds no other
	// state, so it survives restarts and changes between pages.
	tokenPrefix = "csiward:"
	// watchLag is how long an attach may take to show in the cluster's attachments.
	watchLag = 2 * time.Minute
	// lookupTimeout bounds the ControllerGetVolume behind a fact.
	lookupTimeout = 10 * time.Second
)

func (o *operation) attachments() *policy.Attachments {
	if o.Method.Name == policy.ListVolumes {
		all, _ := o.core.attachmentsOf("", o.core.Book.All())
		return page(all, o.request.StartingToken, int(o.request.MaxEntries))
	}
	volume := o.request.VolumeId
	if volume == "" {
		return &policy.Attachments{}
	}
	records := o.core.recordsOf(volume, method.Attach)
	entries, known := o.core.attachmentsOf(volume, records)
	fact := &policy.Attachments{Entries: entries}
	// Without the cluster, the journal is enough to tell an ordinary detach.
	ordinary := !known && !o.core.Book.Get(o.key).Success.IsZero()
	if o.Method.Name == policy.ControllerUnpublishVolume && o.core.VolumeAttachments != nil && !ordinary {
		fact.FormerNode = o.formerNode(records)
	}
	return fact
}

// attachmentsOf merges the cluster's attachments with the records, sorted by
// volume and node. known says whether the cluster had its say.
func (c *Core) attachmentsOf(volume string, records []journal.Record) (entries []*policy.Attachment, known bool) {
	var listed []*policy.Attachment
	if c.VolumeAttachments != nil {
		listed, known = c.VolumeAttachments.Attachments(volume)
	}
	merged := map[journal.Key]*policy.Attachment{}
	for _, a := range listed {
		key := journal.Key{Subject: method.Attach, Volume: a.VolumeId, Place: a.NodeId}
		if other := merged[key]; other == nil || other.Deleting { // of two under one ID, the live one counts
			merged[key] = a
		}
	}
	for _, r := range records {
		// A record that the cluster lacks was detached through another replica,
		// unless it is too new to show or the cluster cannot tell its volume.
		unexplained := merged[journal.Key{Subject: method.Attach, Place: r.Place}] != nil
		if r.Subject == method.Attach && merged[r.Key] == nil && (!known || unexplained || c.inDoubt(r) || time.Since(lastAttach(r)) < watchLag) {
			merged[r.Key] = &policy.Attachment{VolumeId: r.Volume, NodeId: r.Place}
		}
		if a := merged[r.Key]; a != nil {
			a.AttachedAs = r.AttachedAs
			if !r.Success.IsZero() && !r.Success.Closing && !a.Deleting {
				a.ConfirmedMs = r.Success.At.UnixMilli()
			}
		}
	}
	entries = slices.SortedFunc(maps.Values(merged), func(a, b *policy.Attachment) int {
		return cmp.Or(cmp.Compare(a.VolumeId, b.VolumeId), cmp.Compare(a.NodeId, b.NodeId))
	})
	return slices.DeleteFunc(entries, func(a *policy.Attachment) bool { return a.VolumeId == "" }), known
}

func lastAttach(r journal.Record) time.Time {
	if r.Intent.Renewed.After(r.Success.At) {
		return r.Intent.Renewed
	}
	return r.Success.At
}

// formerNode holds the cluster's proof to the journal. A watch can lag unseen,
// but an attach that has revived a former ID came through here.
func (o *operation) formerNode(records []journal.Record) *policy.FormerNode {
	former, deletingSince := o.core.VolumeAttachments.FormerNode(o.request.VolumeId, o.request.NodeId)
	for _, r := range records {
		named := slices.Contains(former.GetNodeIds(), r.Place) || slices.Contains(former.GetNodeIds(), r.AttachedAs)
		if named && (len(r.Open) > 0 || lastAttach(r).After(deletingSince)) {
			return &policy.FormerNode{Doubt: fmt.Sprintf("an attach to %q has run since its VolumeAttachment began to be deleted", r.Place)}
		}
	}
	return former
}

// page takes entries that are sorted by volume.
func page(entries []*policy.Attachment, token string, volumes int) *policy.Attachments {
	encoded, ours := strings.CutPrefix(token, tokenPrefix)
	after, err := base64.RawURLEncoding.DecodeString(encoded)
	if token != "" && (!ours || err != nil) {
		return &policy.Attachments{BadToken: true}
	}
	if volumes <= 0 || volumes > maxPage {
		volumes = maxPage
	}
	p, last := &policy.Attachments{}, ""
	for _, a := range entries {
		if a.VolumeId <= string(after) {
			continue
		}
		if a.VolumeId != last {
			if volumes--; volumes < 0 {
				p.NextToken = tokenPrefix + base64.RawURLEncoding.EncodeToString([]byte(last))
				break
			}
		}
		p.Entries, last = append(p.Entries, a), a.VolumeId
	}
	return p
}

// reported asks the driver for the volume's nodes. It never lists: a listing
// can spoil the tokens of a caller's own.
func (o *operation) reported(ctx context.Context) *policy.Reported {
	has := o.core.Instances.Driver().GetControllerCapabilities()
	if o.request.VolumeId == "" || !slices.Contains(has, "GET_VOLUME") || !slices.Contains(has, "LIST_VOLUMES_PUBLISHED_NODES") {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	lookup, began := method.Find(policy.ControllerGetVolume), time.Now()
	result := o.core.Instances.Forward(ctx, lookup, o.Lookup(), o.instance)
	o.traceSent("lookup", lookup, "", result, began)
	if result.Code() == policy.Code_NOT_FOUND {
		return &policy.Reported{} // a volume that is gone is attached nowhere
	}
	nodes, err := call.PublishedNodes(result.Body)
	return &policy.Reported{NodeIds: nodes, Failed: !result.OK() || err != nil}
}
