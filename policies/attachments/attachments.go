// Package attachments makes the attacher repair attachments that were lost
// behind the cluster's back, for drivers that cannot list them.
package attachments

import (
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

const (
	canAttach    = "PUBLISH_UNPUBLISH_VOLUME"
	canList      = "LIST_VOLUMES"
	canListNodes = "LIST_VOLUMES_PUBLISHED_NODES"
)

type attachments struct{ reassertEvery time.Duration }

// New returns the attachments policy.
func New() policy.Policy { return &attachments{} }

func (p *attachments) Configure(s *policy.Setup) *policy.Manifest {
	p.reassertEvery = s.Duration("reassertEvery", 10*time.Minute, "How long a confirmed attachment is listed before the attacher is made to repeat it.")
	if p.reassertEvery < time.Millisecond {
		s.Problem("reassertEvery", "would have every attach repeated at every listing; write a duration such as 10m")
	}
	return &policy.Manifest{
		Name: "attachments", Summary: "Makes the attacher repeat each attach now and then, which repairs a lost one.",
		Hooks: []*policy.Hook{
			{Methods: []string{policy.ControllerGetCapabilities}, AfterSuccess: true},
			{Methods: []string{policy.ListVolumes}, Before: true, Facts: []policy.Fact{policy.Fact_ATTACHMENTS}},
		},
	}
}

func (p *attachments) Decide(e *policy.Event) *policy.Decision {
	has := e.GetDriver().GetControllerCapabilities()
	if !slices.Contains(has, canAttach) || slices.Contains(has, canListNodes) {
		return nil
	}
	if e.GetMethod() == policy.ListVolumes {
		return p.list(e)
	}
	add := []string{canList, canListNodes}
	if slices.Contains(has, canList) {
		add = add[1:]
	}
	return &policy.Decision{Reason: "the broker lists attachments for this driver", EditReply: &policy.ReplyEdits{AddCapabilities: add}}
}

func (p *attachments) list(e *policy.Event) *policy.Decision {
	page := e.GetFacts().GetAttachments()
	switch {
	case e.GetRequest().GetMaxEntries() < 0:
		return policy.Reject(policy.Code_INVALID_ARGUMENT, "max_entries must not be negative")
	case page.GetBadToken():
		return policy.Reject(policy.Code_ABORTED, "the starting token is not one of the broker's; list again from the start")
	}
	var volumes []*policy.ListedVolume
	due := 0
	for _, a := range page.GetEntries() {
		if len(volumes) == 0 || volumes[len(volumes)-1].VolumeId != a.GetVolumeId() {
			volumes = append(volumes, &policy.ListedVolume{VolumeId: a.GetVolumeId()})
		}
		if volume := volumes[len(volumes)-1]; p.fresh(a, e.GetNowMs()) {
			volume.PublishedNodeIds = append(volume.PublishedNodeIds, a.GetNodeId())
		} else {
			due++
		}
	}
	return &policy.Decision{
		Reason: fmt.Sprintf("listed from the record; %d of %d attachments are due to be repeated", due, len(page.GetEntries())),
		Answer: &policy.Answer{Volumes: volumes, NextToken: page.GetNextToken()},
	}
}

// fresh reports whether the attachment was confirmed recently enough. Each
// volume gets up to a quarter more, always the same, so that volumes that were
// attached together drift apart.
func (p *attachments) fresh(a *policy.Attachment, nowMs int64) bool {
	every, age := p.reassertEvery.Milliseconds(), nowMs-a.GetConfirmedMs()
	extra := int64(crc32.ChecksumIEEE([]byte(a.GetVolumeId()))) % (every/4 + 1)
	return a.GetConfirmedMs() != 0 && age <= every+extra
}
