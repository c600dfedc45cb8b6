package kube

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

// FormerNode says whether a detach is for a VolumeAttachment that was made
// under other node IDs, and since when that one is known to be being deleted.
// It returns nil for an ordinary detach, and if attachments is off.
//
// The attacher sends a detach only for a VolumeAttachment that is being deleted.
// It names the ID that the node of that name has now, or failing that the
// annotated one. Nothing in the call says which VolumeAttachment it is for.
func (c *Cluster) FormerNode(volumeID, nodeID string) (former *policy.FormerNode, deletingSince time.Time) {
	p := c.running()
	if !p.options.Attachments || nodeID == "" {
		return nil, time.Time{}
	}
	all, s := p.snapshot(func(a *attachment) bool { return a.volumeID == volumeID || a.volumeID == "" || a.nodeID == nodeID })
	f := finding{doubt: "the cluster's VolumeAttachments cannot be read now", mayChange: s.loading}
	if s.current {
		f = detachQuery{all, volumeID, nodeID}.find()
	}
	switch {
	case f.mayChange && c.pendingDetaches.recent(volumeID, nodeID):
		return &policy.FormerNode{Pending: true}, time.Time{}
	case f.doubt != "":
		return &policy.FormerNode{Doubt: f.doubt}, time.Time{}
	case len(f.ids) == 0:
		return nil, time.Time{}
	}
	return &policy.FormerNode{Name: f.owner.nodeName, NodeIds: f.ids}, f.owner.deletingSince
}

// finding is the VolumeAttachment that a detach is for and its other node IDs,
// or a doubt, or for an ordinary detach neither.
type finding struct {
	owner attachment
	ids   []string
	doubt string
	// mayChange is set if the next moments could give another finding: a deletion
	// that only the attacher has seen, or another candidate's detach ending.
	mayChange bool
}

// detachQuery is a detach, and the attachments that have its volume, its node ID, or
// an unknown volume.
type detachQuery struct {
	all              []attachment
	volumeID, nodeID string
}

func (q detachQuery) find() finding {
	own := slice.Filter(q.all, func(a attachment) bool { return a.volumeID == q.volumeID && len(a.nodeIDs()) > 0 })
	candidates := q.candidates(own)
	if !slices.ContainsFunc(own, func(a attachment) bool { return len(q.otherIDs(a)) > 0 }) {
		return finding{}
	}
	deleting := slice.Filter(candidates, attachment.deleting)
	moved := slices.ContainsFunc(candidates, func(a attachment) bool { return len(q.otherIDs(a)) > 0 })
	f := finding{mayChange: moved && (len(deleting) == 0 || len(candidates) > 1)}
	switch {
	case len(deleting) == 0 && (moved || slices.ContainsFunc(own, attachment.deleting)):
		f.doubt = fmt.Sprintf("no VolumeAttachment that is being deleted can be that of node %q", q.nodeID)
	case !moved:
	case len(deleting) > 1:
		f.doubt = fmt.Sprintf("the VolumeAttachments of the nodes %q are all being deleted, and the detach could be for any", nodeNames(deleting))
	default:
		f.owner, f.ids = deleting[0], q.otherIDs(deleting[0])
		f.doubt = q.inUse(f.owner, f.ids)
	}
	return f
}

// candidates narrows the volume's attachments to those that the detach can be
// for: the ones made under its node ID; or else the ones on a node that another
// volume shows to have that ID; or else all.
func (q detachQuery) candidates(own []attachment) []attachment {
	named := func(a attachment) bool { return a.nodeID == q.nodeID }
	if slices.ContainsFunc(own, named) {
		return slice.Filter(own, named)
	}
	if names := nodeNames(slice.Filter(q.all, named)); len(names) > 0 {
		return slice.Filter(own, func(a attachment) bool { return slices.Contains(names, a.nodeName) })
	}
	return own
}

func (q detachQuery) otherIDs(a attachment) []string {
	return slice.Filter(a.nodeIDs(), func(id string) bool { return id != q.nodeID })
}

// inUse says why one of the owner's IDs may belong to a node that still uses the volume.
func (q detachQuery) inUse(owner attachment, ids []string) string {
	for _, a := range slice.Filter(q.all, func(a attachment) bool { return !a.deleting() }) {
		// A node has one attachment of a volume, so an unknown one on the owner's node is another volume's.
		sameVolume := a.volumeID == q.volumeID || a.volumeID == "" && a.nodeName != owner.nodeName
		switch {
		case !sameVolume:
		case a.attached && a.nodeID == "":
			return fmt.Sprintf("the volume may be attached to node %q under an ID that is not recorded", a.nodeName)
		case slices.ContainsFunc(a.nodeIDs(), func(id string) bool { return slices.Contains(ids, id) }):
			return fmt.Sprintf("node %q may still use the volume under one of the IDs %q", a.nodeName, ids)
		}
	}
	return ""
}

func nodeNames(all []attachment) []string {
	names := slice.Map(all, func(a attachment) string { return a.nodeName })
	slices.Sort(names)
	return slices.Compact(names)
}

const (
	// catchUp is how long the broker's watch gets to catch up with the attacher's.
	catchUp = 5 * time.Second
	// pendingLife outlasts the attacher's longest back-off of five minutes, so
	// that one detach is put off only once.
	pendingLife = 15 * time.Minute
	maxPending  = 1024
)

// pendingDetaches remembers when each detach first came for which the broker's
// copy of the VolumeAttachments gave no clear answer.
type pendingDetaches struct {
	mu   sync.Mutex
	seen map[[2]string]seenTimes
}

type seenTimes struct{ first, last time.Time }

// recent reports whether the detach first came within catchUp.
func (p *pendingDetaches) recent(volumeID, nodeID string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.seen, func(_ [2]string, s seenTimes) bool { return time.Since(s.last) > pendingLife })
	key := [2]string{volumeID, nodeID}
	s, known := p.seen[key]
	if !known && len(p.seen) >= maxPending {
		return false
	}
	if s.last = time.Now(); !known {
		s.first = s.last
	}
	if p.seen == nil {
		p.seen = map[[2]string]seenTimes{}
	}
	p.seen[key] = s
	return time.Since(s.first) < catchUp
}
