package operation

import (
	"cmp"
	"context"
	"encoding/base64"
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
	// lookupTimeout bounds the ControllerGetVolume behind a fact.
	lookupTimeout = 10 * time.Second
)

func (o *operation) attachments() *policy.Attachments {
	if o.Method.Name == policy.ListVolumes {
		return page(o.core.Book.All(), o.request.StartingToken, int(o.request.MaxEntries))
	}
	records := o.core.recordsOf(o.request.VolumeId, method.Attach)
	slices.SortFunc(records, func(a, b journal.Record) int { return cmp.Compare(a.Place, b.Place) })
	all := &policy.Attachments{}
	for _, r := range records {
		all.Entries = append(all.Entries, attachment(r))
	}
	return all
}

// page takes records that are sorted by volume.
func page(records []journal.Record, token string, volumes int) *policy.Attachments {
	encoded, ours := strings.CutPrefix(token, tokenPrefix)
	after, err := base64.RawURLEncoding.DecodeString(encoded)
	if token != "" && (!ours || err != nil) {
		return &policy.Attachments{BadToken: true}
	}
	if volumes <= 0 || volumes > maxPage {
		volumes = maxPage
	}
	p, last := &policy.Attachments{}, ""
	for _, r := range records {
		if r.Subject != method.Attach || r.Volume <= string(after) {
			continue
		}
		if r.Volume != last {
			if volumes--; volumes < 0 {
				p.NextToken = tokenPrefix + base64.RawURLEncoding.EncodeToString([]byte(last))
				break
			}
		}
		p.Entries, last = append(p.Entries, attachment(r)), r.Volume
	}
	return p
}

func attachment(r journal.Record) *policy.Attachment {
	a := &policy.Attachment{VolumeId: r.Volume, NodeId: r.Place, AttachedAs: r.AttachedAs}
	if !r.Success.IsZero() && !r.Success.Closing {
		a.ConfirmedMs = r.Success.At.UnixMilli()
	}
	return a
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
