package facts

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// These bound the ControllerGetVolume, and the reading of a PV, behind a fact.
const (
	lookupTimeout = 10 * time.Second
	volumeTimeout = time.Minute
)

func (p *Phase) addAttachments(_ context.Context, _ *chain.Link, e *policy.Event) {
	e.Facts.Attachments = p.attachments.get(func() *policy.Attachments {
		fact := p.Attachments()
		if p.Method.Name == policy.ListVolumes {
			fact.FirstListingMs = p.Memory.FirstListing().UnixMilli()
		}
		return fact
	})
}

func (p *Phase) addReported(ctx context.Context, l *chain.Link, e *policy.Event) {
	if !l.Observe {
		e.Facts.Reported = p.reported.get(func() *policy.Reported { return p.lookUp(ctx) })
	}
}

// lookUp asks the driver for the volume's nodes. It never lists: a listing
// can spoil the tokens of a caller's own.
func (p *Phase) lookUp(ctx context.Context) *policy.Reported {
	if p.Result != nil && p.Result.Delivery == policy.Delivery_UNSENT {
		// The driver is away or the caller has gone, and a lookup would only hold the turn.
		return &policy.Reported{Failed: true}
	}
	has := p.Instances.Driver().GetControllerCapabilities()
	if p.Request.VolumeId == "" || !slices.Contains(has, "GET_VOLUME") || !slices.Contains(has, "LIST_VOLUMES_PUBLISHED_NODES") {
		return nil
	}
	limit := lookupTimeout
	if left := time.Until(p.Deadline); left > 0 && p.Result != nil && p.Result.OK() {
		limit = min(limit, left/2) // a slow lookup must not make an OK late
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	lookup, began := method.Find(policy.ControllerGetVolume), time.Now()
	result := p.Instances.Forward(ctx, lookup, p.Lookup(), wire.Forwarding{Prefer: p.Instance})
	p.LookedUp(lookup, result, began)
	if result.Code() == policy.Code_NOT_FOUND {
		return &policy.Reported{} // a volume that is gone is attached nowhere
	}
	nodes, err := call.PublishedNodes(result.Body)
	return &policy.Reported{NodeIds: nodes, Failed: !result.OK() || err != nil}
}

func (p *Phase) addVolume(ctx context.Context, l *chain.Link, e *policy.Event) {
	e.Facts.PersistentVolume = p.volumeFor(ctx, l).pv
}

// volumeFact has a PV, or why it cannot be known, or neither for a volume that has none.
type volumeFact struct {
	pv      *policy.PersistentVolume
	unknown error
}

// volumeFor has the API server confirm the PV where an order may depend on it to stop what cannot be taken back.
func (p *Phase) volumeFor(ctx context.Context, l *chain.Link) volumeFact {
	if !p.wanted(l).Has(policy.Fact_PERSISTENT_VOLUME) || p.Cluster == nil || p.Request.VolumeId == "" {
		return volumeFact{}
	}
	fact, limit := &p.awaitedVolume, volumeTimeout
	if l.Observe || p.Method.Teardown() || p.Result != nil {
		fact, limit = &p.volume, 0
	}
	return fact.get(func() volumeFact {
		confirm := p.Method.Irreversible() && limit > 0
		if left := time.Until(p.Deadline); left > 0 {
			limit = min(limit, left*3/4) // so that the caller hears why
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		pv, err := p.Cluster.PersistentVolume(ctx, p.Request.VolumeId, confirm)
		if err != nil {
			err = fmt.Errorf("%s: %w", call.VolumeUnreadable, err)
		}
		return volumeFact{pv, err}
	})
}
