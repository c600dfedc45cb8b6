package nodeid

import (
	"fmt"
	"slices"

	"github.com/csiward/csiward/plugins/policy"
)

// planDetach sends a detach under every ID that its node is known by. All of
// them, because a driver answers OK to a detach from a node that does not have
// the volume.
func (p *nodeid) planDetach(e *policy.Event) *policy.Decision {
	id, facts := e.GetRequest().GetNodeId(), e.GetFacts().GetAttachments()
	if facts.GetFormerNode().GetPending() {
		return policy.Reject(policy.Code_UNAVAILABLE, fmt.Sprintf("the VolumeAttachment of node %q has not yet been seen being deleted, and may have been made under another ID; try again", id))
	}
	d, own := &policy.Decision{}, p.withAlias(id)
	if len(own) > 1 {
		d.Reason, d.SendEach = fmt.Sprintf("node %q is also known as %q", id, own[1]), &policy.SendEach{NodeIds: own, Tolerate: p.codes}
	}
	former, doubt := p.formerIDs(facts, own)
	switch {
	case doubt != "" && d.Reason != "":
		d.Reason += ", and no earlier ID is tried: " + doubt
	case doubt != "":
		d.Reason = fmt.Sprintf("the detach from node %q is sent under no earlier ID: %s", id, doubt)
	case len(former) > 0:
		d.Reason = fmt.Sprintf("node %q is now %q, and the attachment that is being deleted was made under %q", facts.GetFormerNode().GetName(), id, former)
		d.SendEach = &policy.SendEach{NodeIds: slices.Concat(own, former), Tolerate: p.codes}
		if attachedUnder(facts, id) {
			d.SendEach.Tolerate = nil // an OK for the former ID must not hide an error for the current one
		}
	default:
		if d.Reason == "" {
			return nil
		}
	}
	return d
}

// withAlias returns the ID, and its alias if it has one.
func (p *nodeid) withAlias(id string) []string {
	if other := p.aliasOf(id); other != "" {
		return []string{id, other}
	}
	return []string{id}
}

// knownIDs returns the attachment's node ID, its alias, and the ID that the driver was really sent.
func (p *nodeid) knownIDs(a *policy.Attachment) []string {
	if as := a.GetAttachedAs(); as != "" {
		return append(p.withAlias(a.GetNodeId()), as)
	}
	return p.withAlias(a.GetNodeId())
}

// formerIDs returns the node's proven earlier IDs and their aliases, except those in own. It returns
// none if one of them names a node that still uses the volume. The core cannot check that, because
// it does not know the aliases.
func (p *nodeid) formerIDs(facts *policy.Attachments, own []string) (ids []string, doubt string) {
	proven := facts.GetFormerNode().GetNodeIds()
	var others []*policy.Attachment
	for _, a := range facts.GetEntries() {
		switch {
		case a.GetDeleting() && slices.Contains(proven, a.GetNodeId()):
			for _, id := range p.knownIDs(a) {
				if !slices.Contains(own, id) && !slices.Contains(ids, id) {
					ids = append(ids, id)
				}
			}
		case !a.GetDeleting():
			others = append(others, a)
		}
	}
	for _, a := range others {
		if slices.ContainsFunc(p.knownIDs(a), func(id string) bool { return slices.Contains(ids, id) }) {
			return nil, fmt.Sprintf("node %q may still use the volume under one of the IDs %q", a.GetNodeId(), ids)
		}
	}
	return ids, facts.GetFormerNode().GetDoubt()
}

func attachedUnder(facts *policy.Attachments, id string) bool {
	return slices.ContainsFunc(facts.GetEntries(), func(a *policy.Attachment) bool { return a.GetNodeId() == id })
}

// retryWithoutFormerIDs handles a failed detach that was sent under the node's current and former IDs.
// If each former ID was released or is unknown to the driver, the detach is sent again under the
// current ID alone, so that the caller gets the answer that it would have got without the broker.
func (p *nodeid) retryWithoutFormerIDs(e *policy.Event) *policy.Decision {
	id, nodes := e.GetRequest().GetNodeId(), e.GetOutcome().GetNodes()
	own := p.withAlias(id)
	if id == "" || len(nodes) <= len(own) || !attachedUnder(e.GetFacts().GetAttachments(), id) {
		return nil
	}
	for _, node := range nodes[len(own):] {
		code := node.GetCode()
		if code != policy.Code_OK && !slices.Contains(p.codes, code) && (p.gone == nil || !code.Final() || !p.gone.Matches(code, node.GetMessage())) {
			return nil
		}
	}
	return &policy.Decision{
		Reason: fmt.Sprintf("the volume is not attached under an earlier ID of node %q; detaching under its own alone", id),
		Retry:  &policy.Retry{SendEach: &policy.SendEach{NodeIds: own, Tolerate: p.codes}},
	}
}
