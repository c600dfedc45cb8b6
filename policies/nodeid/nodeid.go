// Package nodeid gets an attach or a detach through when the driver does not
// accept the caller's node ID.
package nodeid

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/failure"
)

// maxNodes is the most IDs that the core sends one detach under.
const maxNodes = 64

type nodeid struct {
	aliases []alias
	codes   []policy.Code
	gone    *failure.Pattern
}

// New returns the nodeid policy.
func New() policy.Policy { return &nodeid{} }

func (p *nodeid) Configure(s *policy.Setup) *policy.Manifest {
	p.aliases = policy.Objects(s.Settings, "aliases", "Other spellings of node IDs. The first that matches counts.", readAlias)
	p.codes = s.Codes("codes", []policy.Code{policy.Code_NOT_FOUND}, "The codes with which the driver says that it does not know a node ID.")
	p.gone = policy.Object(s.Settings, "gone", "A detach error that means that the machine no longer exists.", failure.ReadRequired)
	if i := slices.IndexFunc(p.codes, func(c policy.Code) bool { return !c.Final() }); i >= 0 {
		s.Problem("codes", fmt.Sprintf("after %s the call may still take effect, so it cannot mean an unknown node; remove it", p.codes[i]))
	}

	detach := []string{policy.ControllerUnpublishVolume}
	failed := &policy.Hook{Methods: detach, AfterFailure: true, Facts: []policy.Fact{policy.Fact_ATTACHMENTS}}
	m := &policy.Manifest{
		Name: "nodeid", Summary: "Gets an attach or a detach through when the node ID is empty, outdated or of a deleted machine.",
		Hooks:  []*policy.Hook{failed, {Methods: detach, Before: true, Facts: []policy.Fact{policy.Fact_ATTACHMENTS}}},
		Grants: []policy.Grant{policy.Grant_NODE_ID},
	}
	if len(p.aliases) > 0 {
		m.Hooks = append(m.Hooks, &policy.Hook{Methods: []string{policy.ControllerPublishVolume}, AfterFailure: true})
	}
	if p.gone != nil {
		failed.Facts = append(failed.Facts, policy.Fact_REPORTED_ATTACHMENT)
		m.Grants = append(m.Grants, policy.Grant_SUCCEED)
		if p.gone.Message == nil {
			m.Warnings = []string{"gone has no message, so any error with its codes counts as detached, throttling included"}
		}
	}
	return m
}

func (p *nodeid) Decide(e *policy.Event) *policy.Decision {
	id, o := e.GetRequest().GetNodeId(), e.GetOutcome()
	other := p.aliasOf(id)
	switch {
	case e.GetPhase() == policy.Phase_BEFORE:
		return p.planDetach(e)
	case o.GetDelivery() != policy.Delivery_ANSWERED:
		return nil
	case e.GetMethod() == policy.ControllerUnpublishVolume:
		if d := p.eachRecordedNode(e); d != nil {
			return d
		}
		if d := p.retryWithoutFormerIDs(e); d != nil {
			return d
		}
		return p.machineGone(e)
	case other == "" || e.GetEdits().GetNodeId() != "" || !slices.Contains(p.codes, o.GetCode()):
		return nil
	}
	return &policy.Decision{
		Reason: fmt.Sprintf("the driver answered %s for node %q; trying its alias %q", o.GetCode(), id, other),
		Retry:  &policy.Retry{Edit: &policy.Edits{NodeId: other}},
	}
}

// eachRecordedNode turns a detach with an empty node ID, which the driver has refused, into one for each
// recorded node. Every node must answer OK. An ID that the driver does not know is replaced by its alias.
func (p *nodeid) eachRecordedNode(e *policy.Event) *policy.Decision {
	if e.GetRequest().GetNodeId() != "" {
		return nil
	}
	answers := map[string]policy.Code{}
	for _, node := range e.GetOutcome().GetNodes() {
		answers[node.GetNodeId()] = node.GetCode()
	}
	again := len(answers) == 0 && e.GetOutcome().GetCode() == policy.Code_INVALID_ARGUMENT
	var ids []string
	for _, a := range e.GetFacts().GetAttachments().GetEntries() {
		id := cmp.Or(a.GetAttachedAs(), a.GetNodeId())
		if other := p.aliasOf(id); other != "" && a.GetAttachedAs() == "" {
			if _, tried := answers[other]; tried {
				id = other
			} else if slices.Contains(p.codes, answers[id]) {
				id, again = other, true
			}
		}
		if id != "" && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	switch {
	case !again || len(ids) == 0:
		return nil
	case len(ids) > maxNodes:
		return policy.Report(fmt.Sprintf("the driver refuses an empty node ID, and %d nodes are too many to name; the limit is %d", len(ids), maxNodes))
	}
	return &policy.Decision{
		Reason: fmt.Sprintf("the driver refuses an empty node ID; detaching from the recorded nodes %q", ids),
		Retry:  &policy.Retry{SendEach: &policy.SendEach{NodeIds: ids}},
	}
}

func (p *nodeid) machineGone(e *policy.Event) *policy.Decision {
	if p.gone == nil || !p.allGone(e) {
		return nil
	}
	id, reported := e.GetRequest().GetNodeId(), e.GetFacts().GetReported()
	isThisNode := func(node string) bool {
		sent := func(n *policy.NodeOutcome) bool { return n.GetNodeId() == node }
		return id == "" || node == id || node == p.aliasOf(id) || slices.ContainsFunc(e.GetOutcome().GetNodes(), sent)
	}
	switch {
	case reported.GetFailed():
		return policy.Report("the error matches gone, but the driver failed to say where the volume is attached")
	case slices.ContainsFunc(reported.GetNodeIds(), isThisNode):
		return policy.Report("the error matches gone, but the driver still reports the attachment")
	}
	return &policy.Decision{Answer: &policy.Answer{}, Reason: fmt.Sprintf("the error says that node %q is gone, so the volume counts as detached", id)}
}

// allGone reports whether gone explains the whole failure. The requested ID may
// merely be unknown to the driver; its alias may not, or a throttled detach
// would pass for done.
func (p *nodeid) allGone(e *policy.Event) bool {
	o := e.GetOutcome()
	if len(o.GetNodes()) == 0 {
		return p.gone.MatchesAnswer(o)
	}
	gone := false
	for _, node := range o.GetNodes() {
		switch {
		case p.gone.Matches(node.GetCode(), node.GetMessage()):
			gone = true
		case node.GetCode() == policy.Code_OK:
		case node.GetNodeId() == e.GetRequest().GetNodeId() && slices.Contains(p.codes, node.GetCode()):
		default:
			return false
		}
	}
	return gone
}
