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
	e := &policy.Event{
		Phase: policy.Phase_BEFORE, Method: p.Method.Name, Kind: p.Method.Kind, Driver: p.Instances.Driver(),
		Request: p.Request, Edits: edits, Attempt: int32(max(p.Attempt, 1)), //nolint:gosec // guard caps the attempts
		Facts: &policy.Facts{}, Random: rand.Uint64(), //nolint:gosec // for jitter
	}
	if seesSecrets(l) {
		e.Request = p.Revealed()
		if p.Method.Teardown() {
			e.Request = p.WithRecord(e.Request)
		}
	}
	if p.Result != nil {
		e.Phase, e.Outcome = policy.Phase_AFTER, p.outcome(seesSecrets(l))
	}
	wanted := p.wanted(l)
	for i := range All {
		if fact := &All[i]; wanted.Has(fact.Fact) && fact.add != nil {
			fact.add(p, ctx, l, e)
		}
	}
	// Gathering can take long, so the clock is read last.
	if e.NowMs = time.Now().UnixMilli(); !p.Deadline.IsZero() {
		e.TimeLeftMs = max(time.Until(p.Deadline).Milliseconds(), 1)
	}
	return e
}

func (p *Phase) wanted(l *chain.Link) chain.Facts {
	wanted, _ := l.Wants(p.At, p.Request.AccessMode)
	return wanted
}

func seesSecrets(l *chain.Link) bool { return slices.Contains(l.Grants, policy.Grant_SECRETS) }

// Messages returns what only a policy in this process can read: the redacted CSI messages, and why the PV is unknown.
// Call it before Event, since the wait for a PV would leave the other facts stale.
func (p *Phase) Messages(ctx context.Context, l *chain.Link) call.Messages {
	var reply []byte
	if p.Result != nil {
		reply = p.Result.Body
	}
	return p.Call.Messages(reply, p.volumeFor(ctx, l).unknown)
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

func (p *Phase) addMessages(_ context.Context, l *chain.Link, e *policy.Event) {
	e.Facts.RequestJson = p.RequestJSON(seesSecrets(l))
	if p.Result != nil && p.Result.OK() {
		e.Facts.ReplyJson = call.ReplyJSON(p.Method, p.Result.Body, seesSecrets(l))
	}
}

func (p *Phase) addCapacity(_ context.Context, _ *chain.Link, e *policy.Event) {
	e.Request = p.WithCapacity(e.Request)
}

func (p *Phase) addTopology(_ context.Context, _ *chain.Link, e *policy.Event) {
	if reply := e.Outcome.GetReply(); reply != nil {
		reply.Topology = call.Topology(p.Method, p.Result.Body)
	}
}

func (p *Phase) addDeaths(_ context.Context, _ *chain.Link, e *policy.Event) {
	e.Facts.Deaths = p.Deaths.Of(p.VolumeOrName())
}

func (p *Phase) addPast(_ context.Context, _ *chain.Link, e *policy.Event) {
	if Recorded.Has(p.Method) {
		e.Facts.Past = p.past.get(p.gatherPast)
	}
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
