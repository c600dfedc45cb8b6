package facts

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/plugins/policy"
)

// maxEventText bounds a driver's text in an event, in bytes.
const maxEventText = 64 << 10

// Progress is how far an operation has got when its policies are asked.
type Progress struct {
	At chain.Moment
	// Deadline is the operation's, if it has one. After an attempt no context has it.
	Deadline time.Time
	// LookedUp is told of a call to the driver that was made for a fact.
	LookedUp func(m *method.Method, result wire.Result, began time.Time)

	// The rest describes the latest attempt, and is zero before the first.
	Attempt  int
	Result   *wire.Result
	History  policy.History
	Instance wire.InstanceID
	Nodes    []*policy.NodeOutcome
	// RestageProblem says why the stage was not repeated, or how that failed.
	RestageProblem string
}

// Phase gathers each fact at most once, when a policy first asks for it.
type Phase struct {
	*Call
	Progress

	refreshed       bool
	past            lazy[*policy.Past]
	target, staging pathFacts
	// stage is gathered without probes, and probedStage with them.
	stage, probedStage    lazy[*policy.Stage]
	livePublishes         lazy[[]string]
	attachments           lazy[*policy.Attachments]
	reported              lazy[*policy.Reported]
	disk, unprobedDisk    lazy[*policy.Disk]
	volume, awaitedVolume lazy[volumeFact]
}

// Phase starts with no fact gathered.
func (c *Call) Phase(at Progress) *Phase {
	return &Phase{Call: c, Progress: at, target: pathFacts{path: c.Request.TargetPath}, staging: pathFacts{path: c.Request.StagingPath}}
}

// Event returns what the policy is asked with. The edits are those that are planned or, after an attempt, were sent.
func (p *Phase) Event(ctx context.Context, l *chain.Link, edits *policy.Edits) *policy.Event {
	wanted, _ := l.Wants(p.At, p.Request.AccessMode)
	e := &policy.Event{
		Phase: policy.Phase_BEFORE, Method: p.Method.Name, Kind: p.Method.Kind, Driver: p.Instances.Driver(),
		Request: p.Request, Edits: edits, Attempt: int32(max(p.Attempt, 1)), //nolint:gosec // guard caps the attempts
		Facts: p.wantedBy(ctx, l, wanted), NowMs: time.Now().UnixMilli(), Random: rand.Uint64(), //nolint:gosec // for jitter
	}
	if !p.Deadline.IsZero() {
		e.TimeLeftMs = max(time.Until(p.Deadline).Milliseconds(), 1)
	}
	reveal := slices.Contains(l.Grants, policy.Grant_SECRETS)
	if reveal {
		e.Request = p.Revealed()
		if p.Method.Teardown() {
			e.Request = p.WithRecord(e.Request)
		}
	}
	if p.Result != nil {
		e.Phase, e.Outcome = policy.Phase_AFTER, p.outcome(reveal)
	}
	// These facts lie in the request and the reply. A module must ask for them, so that a broker which lacks them refuses it.
	if wanted.Has(policy.Fact_CAPACITY) {
		e.Request = p.WithCapacity(e.Request)
	}
	if reply := e.GetOutcome().GetReply(); reply != nil && wanted.Has(policy.Fact_TOPOLOGY) {
		reply.Topology = call.Topology(p.Method, p.Result.Body)
	}
	return e
}

// Messages returns what only a policy in this process can read: the redacted CSI messages, and why the PV is unknown.
// Call it before Event, since the wait for a PV would leave the other facts stale.
func (p *Phase) Messages(ctx context.Context, l *chain.Link) call.Messages {
	var reply []byte
	if p.Result != nil {
		reply = p.Result.Body
	}
	wanted, _ := l.Wants(p.At, p.Request.AccessMode)
	return p.Call.Messages(reply, p.volumeFor(ctx, l, wanted).unknown)
}

func (p *Phase) outcome(reveal bool) *policy.Outcome {
	text := func(message string) string {
		if !reveal {
			message = p.Secrets.Scrub(message)
		}
		return printable.Clip(message, maxEventText)
	}
	outcome := &policy.Outcome{Code: p.Result.Code(), Message: text(p.Result.Status.Message()), Delivery: p.Result.Delivery}
	if p.Result.OK() {
		outcome.Reply = call.Reply(p.Method, p.Result.Body)
	}
	for _, node := range p.Nodes {
		outcome.Nodes = append(outcome.Nodes, &policy.NodeOutcome{NodeId: node.NodeId, Code: node.Code, Message: text(node.Message)})
	}
	return outcome
}

// wantedBy returns the facts that the policy asked for. One that observes gets
// none whose gathering the driver or its mounts could notice.
func (p *Phase) wantedBy(ctx context.Context, l *chain.Link, wanted chain.Facts) *policy.Facts {
	m, got := p.Method, &policy.Facts{}
	if wanted.Has(policy.Fact_PAST) && m.Subject != "" {
		got.Past = p.past.get(p.gatherPast)
	}
	if wanted.Has(policy.Fact_MOUNTS) && m.Node {
		p.addMounts(ctx, got, l, wanted.Has(policy.Fact_STALENESS) && !l.Observe && m.Changes())
	}
	if wanted.Has(policy.Fact_DISK) {
		got.Disk = p.gatherDisk(ctx, l)
	}
	if wanted.Has(policy.Fact_FINDING) && m.Node && !m.Changes() {
		got.Finding = p.finding(ctx, l)
	}
	if wanted.Has(policy.Fact_DEATHS) {
		got.Deaths = p.Deaths.Of(p.VolumeOrName())
	}
	if wanted.Has(policy.Fact_ATTACHMENTS) {
		got.Attachments = p.attachments.get(p.gatherAttachments)
	}
	if wanted.Has(policy.Fact_REPORTED_ATTACHMENT) && !l.Observe {
		got.Reported = p.reported.get(func() *policy.Reported { return p.lookUp(ctx) })
	}
	got.PersistentVolume = p.volumeFor(ctx, l, wanted).pv
	if wanted.Has(policy.Fact_MESSAGES) {
		reveal := slices.Contains(l.Grants, policy.Grant_SECRETS)
		got.RequestJson = p.RequestJSON(reveal)
		if p.Result != nil && p.Result.OK() {
			got.ReplyJson = call.ReplyJSON(m, p.Result.Body, reveal)
		}
	}
	return got
}

func (p *Phase) gatherPast() *policy.Past {
	s := p.StateForHistory()
	past := &policy.Past{History: p.History, InDoubt: s.InDoubt, ArgumentsChanged: true, SecretsChanged: true}
	if p.Result == nil || p.Method.Teardown() {
		past.History = guard.History(s)
	}
	if p.Method.SetsUp() {
		past.Leftover, past.UndoAllowed = guard.Leftover(s), guard.Undo(s) == nil
		past.LastError, past.Undos = p.Memory.LastError(p.Key)
		past.LeftoverInMemory = past.Leftover && s.InMemory
	}
	if success := s.Record.Success; !success.IsZero() {
		secrets := p.SecretsDigest()
		past.LastSuccessMs = success.At.UnixMilli()
		past.ArgumentsChanged = success.Arguments != p.Arguments()
		past.SecretsChanged = success.Secrets != secrets || success.HasSecrets != (secrets != "")
	}
	return past
}
