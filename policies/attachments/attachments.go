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

// The capability that CSI v1.13 removed has no name in the broker's copy of the spec, only a number.
var hasConditions = []string{"VOLUME_CONDITION", "11"}

type attachments struct {
	reassertEvery time.Duration
	perListing    int
	needsCluster  bool
}

// New returns the attachments policy.
func New() policy.Policy { return &attachments{} }

func (p *attachments) Configure(s *policy.Setup) *policy.Manifest {
	p.reassertEvery = s.Duration("reassertEvery", 10*time.Minute, "How long a confirmed attachment is listed before the attacher is made to repeat it.")
	if p.reassertEvery < time.Millisecond {
		s.Problem("reassertEvery", "would have every attach repeated at every listing; write a duration such as 10m")
	}
	p.perListing = s.Int("perListing", 10, "The most repeats that one listing calls for: the attacher's --worker-threads.")
	if p.perListing < 1 {
		s.Problem("perListing", "would have no attach repeated; write a number such as 10")
	}
	p.needsCluster = s.Bool("needsCluster", false, "Do nothing where the broker has no token to read the cluster's VolumeAttachments.")
	facts := []policy.Fact{policy.Fact_ATTACHMENTS}
	return &policy.Manifest{
		Name: "attachments", Summary: "Makes the attacher repeat each attach now and then, which repairs a lost one.",
		Hooks: []*policy.Hook{
			{Methods: []string{policy.ControllerGetCapabilities}, AfterSuccess: true, Facts: facts},
			{Methods: []string{policy.ListVolumes}, Before: true, Facts: facts},
		},
	}
}

func (p *attachments) Decide(e *policy.Event) *policy.Decision {
	has := e.GetDriver().GetControllerCapabilities()
	if !slices.Contains(has, canAttach) || slices.Contains(has, canListNodes) {
		return nil
	}
	listing := e.GetMethod() == policy.ListVolumes
	switch conditions := slices.Contains(has, canList) && slices.ContainsFunc(hasConditions, func(name string) bool { return slices.Contains(has, name) }); {
	case conditions && listing:
		return nil
	case conditions:
		return policy.Report("it does not act: the driver's own list carries volume conditions, which the broker's would hide")
	case p.needsCluster && e.GetFacts().GetAttachments().GetJournalOnly() && listing:
		return nil
	case p.needsCluster && e.GetFacts().GetAttachments().GetJournalOnly():
		return policy.Report("it does not act: the broker has no token, so a new pod would have every attach repeated at once; inject adds one for a config that enforces this policy, or that sets kubernetes: {attachments: true}")
	case listing:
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
	case page.GetUnread() != "":
		// The attacher then repeats nothing, and lists again in a minute.
		return policy.Reject(policy.Code_UNAVAILABLE, "the cluster's VolumeAttachments are not known, and a list without them would have every attach repeated: "+page.GetUnread())
	}
	var volumes []*policy.ListedVolume
	due, repeated := p.choose(e)
	for _, a := range page.GetEntries() {
		if len(volumes) == 0 || volumes[len(volumes)-1].VolumeId != a.GetVolumeId() {
			volumes = append(volumes, &policy.ListedVolume{VolumeId: a.GetVolumeId()})
		}
		if volume := volumes[len(volumes)-1]; inUse(a) && !slices.Contains(repeated, a) {
			volume.PublishedNodeIds = append(volume.PublishedNodeIds, a.GetNodeId())
		}
	}
	return &policy.Decision{
		Reason: fmt.Sprintf("listed from the record; %d of %d attachments are due to be repeated, and %d are now",
			due, len(page.GetEntries()), len(repeated)),
		Answer: &policy.Answer{Volumes: volumes, NextToken: page.GetNextToken()},
	}
}

// inUse reports whether the attachment is in use. The attacher is at work on any other already.
func inUse(a *policy.Attachment) bool {
	return a.GetConfirmedMs() != 0 || a.GetAttached() && !a.GetDeleting()
}

// choose returns the attachments to leave out of this page. Those that a pod waits for go first, but
// leave the others half, so that no flood of failed mounts stops the regular repeats.
func (p *attachments) choose(e *policy.Event) (dueCount int, repeated []*policy.Attachment) {
	page := e.GetFacts().GetAttachments()
	var awaited, due []*policy.Attachment
	for _, a := range page.GetEntries() {
		switch {
		case !inUse(a):
		case a.GetMountFailedMs() > a.GetConfirmedMs():
			awaited = append(awaited, a)
		case e.GetNowMs() > p.dueMs(a, page.GetFirstListingMs()):
			due = append(due, a)
		}
	}
	if len(awaited)+len(due) == 0 {
		return 0, nil
	}
	share := int(p.share(page))
	repeated = some(awaited, share-min(len(due), share/2), e.GetRandom())
	return len(awaited) + len(due), append(repeated, some(due, share-len(repeated), e.GetRandom())...)
}

// some starts at a random one, so that those whose repeat keeps failing delay no others.
func some(all []*policy.Attachment, most int, random uint64) []*policy.Attachment {
	start := random % uint64(max(len(all), 1))
	return slices.Concat(all[start:], all[:start])[:min(len(all), most)]
}

// dueMs is when the attachment is next repeated. Each volume gets up to a quarter
// more, always the same, so that volumes that were attached together drift apart.
// Those that only the cluster knows of are spread over the whole first period.
func (p *attachments) dueMs(a *policy.Attachment, firstListingMs int64) int64 {
	every, spread := p.reassertEvery.Milliseconds(), int64(crc32.ChecksumIEEE([]byte(a.GetVolumeId())))
	if a.GetConfirmedMs() == 0 {
		return firstListingMs + spread%every
	}
	return a.GetConfirmedMs() + every + spread%(every/4+1)
}

// share is this page's part of perListing, in proportion to its size. The parts
// of one listing add up exactly, and each listing rounds them differently.
func (p *attachments) share(page *policy.Attachments) int64 {
	size := int64(len(page.GetEntries()))
	offset, total := int64(page.GetOffset()), max(int64(page.GetTotal()), size)
	rounding := int64(crc32.ChecksumIEEE(fmt.Append(nil, page.GetListingMs()))) % total
	upTo := func(entries int64) int64 { return (min(entries, total)*int64(p.perListing) + rounding) / total }
	return upTo(offset+size) - upTo(offset)
}
