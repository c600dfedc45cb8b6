package kube

import (
	"cmp"
	"net/http"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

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
	_, err := c.api.request(http.MethodGet, volumeAttachments)
	return err == nil
}

// Listing returns all that Attachments does for each volume, or else why it cannot. The first call
// starts the copy, whatever the options say, so only the broker of the attacher that leads has one.
func (c *Cluster) Listing() (entries []*policy.Attachment, unread string) {
	c.mu.Lock()
	c.listed = !c.closed
	c.reconcile()
	p := c.parts
	c.mu.Unlock()
	if p.attachments == nil {
		return nil, "the broker is stopping"
	}
	limit := time.After(firstReading)
	select {
	case <-p.attachments.tried:
		select {
		case <-p.volumes.tried:
		case <-limit:
		}
	case <-limit:
	}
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
