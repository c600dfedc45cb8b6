package operation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/flight"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// These bound the ControllerGetVolume, and the reading of a PV, behind a fact.
const (
	lookupTimeout = 10 * time.Second
	volumeTimeout = time.Minute
)

// facts gathers each fact at most once for a phase, when a policy first asks.
type facts struct {
	o   *operation
	ctx context.Context //nolint:containedctx // the phase's, which facts do not outlive
	// result is nil before the first attempt.
	result *wire.Result
	// deadline is the operation's, if it has one. After an attempt ctx has none.
	deadline time.Time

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

type pathFacts struct {
	path  string
	state lazy[mounts.PathState]
	// answer is that of a probe which waited for limit.
	answer mounts.Answer
	limit  time.Duration
}

// lazy is sync.OnceValue for one goroutine, and allocates nothing.
type lazy[T any] struct {
	value T
	known bool
}

func (l *lazy[T]) get(gather func() T) T {
	if !l.known {
		l.value, l.known = gather(), true
	}
	return l.value
}

func (o *operation) newFacts(ctx context.Context, result *wire.Result, deadline time.Time) *facts {
	return &facts{o: o, ctx: ctx, result: result, deadline: deadline, target: pathFacts{path: o.Request.TargetPath}, staging: pathFacts{path: o.Request.StagingPath}}
}

func (f *facts) look(path string) mounts.PathState {
	if path == "" {
		return mounts.PathState{}
	}
	// A remount that came with a new mount must show in its options.
	if o := f.o; !f.refreshed && f.result != nil && o.SeesMounts && o.Method.SetsUp() && o.history != policy.History_REPEAT {
		o.core.Mounts.Refresh()
		f.refreshed, o.refreshed = true, true
	}
	return f.o.known.Look(path)
}

// lookUp asks the driver for the volume's nodes. It never lists: a listing
// can spoil the tokens of a caller's own.
func (f *facts) lookUp() *policy.Reported {
	if f.result != nil && f.result.Delivery == policy.Delivery_UNSENT {
		// The driver is away or the caller has gone, and a lookup would only hold the turn.
		return &policy.Reported{Failed: true}
	}
	o := f.o
	has := o.core.Instances.Driver().GetControllerCapabilities()
	if o.Request.VolumeId == "" || !slices.Contains(has, "GET_VOLUME") || !slices.Contains(has, "LIST_VOLUMES_PUBLISHED_NODES") {
		return nil
	}
	limit := lookupTimeout
	if left := time.Until(f.deadline); left > 0 && f.result != nil && f.result.OK() {
		limit = min(limit, left/2) // a slow lookup must not make an OK late
	}
	ctx, cancel := context.WithTimeout(f.ctx, limit)
	defer cancel()
	lookup, began := method.Find(policy.ControllerGetVolume), time.Now()
	result := o.core.Instances.Forward(ctx, lookup, o.Lookup(), wire.Forwarding{Prefer: o.instance})
	o.traceSent("lookup", lookup, "", result, began)
	if result.Code() == policy.Code_NOT_FOUND {
		return &policy.Reported{} // a volume that is gone is attached nowhere
	}
	nodes, err := call.PublishedNodes(result.Body)
	return &policy.Reported{NodeIds: nodes, Failed: !result.OK() || err != nil}
}

// wantedBy returns the facts that the policy asked for. One that observes gets
// none whose gathering the driver or its mounts could notice.
func (f *facts) wantedBy(l *chain.Link, wanted chain.Facts) *policy.Facts {
	m, got := f.o.Method, &policy.Facts{}
	if wanted.Has(policy.Fact_PAST) && m.Subject != "" {
		got.Past = f.past.get(func() *policy.Past { return f.o.past(f.result != nil) })
	}
	if wanted.Has(policy.Fact_MOUNTS) && m.Node {
		f.addMounts(got, l, wanted.Has(policy.Fact_STALENESS) && !l.Observe && m.Changes())
	}
	if wanted.Has(policy.Fact_DISK) {
		got.Disk = f.diskFact(l)
	}
	if wanted.Has(policy.Fact_FINDING) && m.Node && !m.Changes() {
		got.Finding = f.finding(l)
	}
	if wanted.Has(policy.Fact_DEATHS) {
		got.Deaths = f.o.core.Deaths.Of(f.o.VolumeOrName())
	}
	if wanted.Has(policy.Fact_ATTACHMENTS) {
		got.Attachments = f.attachments.get(f.o.attachments)
	}
	if wanted.Has(policy.Fact_REPORTED_ATTACHMENT) && !l.Observe {
		got.Reported = f.reported.get(f.lookUp)
	}
	got.PersistentVolume = f.volumeFor(l, wanted).pv
	if wanted.Has(policy.Fact_MESSAGES) {
		reveal := slices.Contains(l.Grants, policy.Grant_SECRETS)
		got.RequestJson = f.o.RequestJSON(reveal)
		if f.result != nil && f.result.OK() {
			got.ReplyJson = call.ReplyJSON(m, f.result.Body, reveal)
		}
	}
	return got
}

// volumeFact has a PV, or why it cannot be known, or neither for a volume that has none.
type volumeFact struct {
	pv      *policy.PersistentVolume
	unknown error
}

// volumeFor has the API server confirm the PV where an order may depend on it to stop what cannot be taken back.
func (f *facts) volumeFor(l *chain.Link, wanted chain.Facts) volumeFact {
	o := f.o
	if !wanted.Has(policy.Fact_PERSISTENT_VOLUME) || o.core.Cluster == nil || o.Request.VolumeId == "" {
		return volumeFact{}
	}
	fact, limit := &f.awaitedVolume, volumeTimeout
	if l.Observe || o.Method.Teardown() || f.result != nil {
		fact, limit = &f.volume, 0
	}
	return fact.get(func() volumeFact {
		confirm := o.Method.Irreversible() && limit > 0
		if left := time.Until(f.deadline); left > 0 {
			limit = min(limit, left*3/4) // so that the caller hears why
		}
		ctx, cancel := context.WithTimeout(f.ctx, limit)
		defer cancel()
		pv, err := o.core.Cluster.PersistentVolume(ctx, o.Request.VolumeId, confirm)
		if err != nil {
			err = fmt.Errorf("%s: %w", call.VolumeUnreadable, err)
		}
		return volumeFact{pv, err}
	})
}

func (f *facts) addMounts(got *policy.Facts, l *chain.Link, probe bool) {
	m, stage := f.o.Method, &f.stage
	got.Target, got.Staging = f.mount(&f.target, l, probe), f.mount(&f.staging, l, probe)
	if probe {
		stage = &f.probedStage
	}
	got.Stage = stage.get(func() *policy.Stage { return f.stageFact(l, probe) })
	if l.Module != nil && !l.Module.Manifest().GetSkipsLivePublishes() || m.Subject == method.Stage && (m.Teardown() || !got.Staging.GetMounted()) {
		got.LivePublishes = f.livePublishes.get(f.o.known.LivePublishes)
	}
}

// probe says whether a mount answers. The operation's teardown does not wait for
// that: its arrival ends the probe, which then counts as unanswered.
//
// A filesystem that rests is not asked for a repeat. It is for a new
// pod, whose runtime asks as much, and which must be kept off one that has died meanwhile.
func (o *operation) probe(ctx context.Context, state mounts.PathState, limit time.Duration) mounts.Answer {
	ask := mounts.Ask{Limit: limit, Again: !o.known.Record().Success.IsZero()}
	if !ask.Again {
		ask.Since = o.began
	}
	return o.probeFor(ctx, state, ask)
}

func (o *operation) probeFor(ctx context.Context, state mounts.PathState, ask mounts.Ask) mounts.Answer {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	f := o.core.flights.Start(o.flightSubject(), "", cancel)
	if f == nil {
		return mounts.Answer{Health: policy.Health_HUNG}
	}
	defer o.core.flights.End(f, wire.Result{})
	ask.Stage = o.Request.StagingPath
	answer := o.core.Mounts.Probe(ctx, state, ask)
	if errors.Is(context.Cause(ctx), flight.ErrOpposed) {
		return mounts.Answer{Health: policy.Health_HUNG}
	}
	return answer
}

// answer probes a path once, and again only for a policy that would wait longer for it.
func (f *facts) answer(p *pathFacts, l *chain.Link) mounts.Answer {
	if limit := guard.ProbeLimit(l.ProbeMs); p.limit == 0 || limit > p.limit && p.answer.Health == policy.Health_HUNG {
		p.answer, p.limit = f.o.probe(f.ctx, p.state.value, limit), limit
	}
	return p.answer
}

func (f *facts) mount(p *pathFacts, l *chain.Link, probe bool) *policy.Mount {
	state := p.state.get(func() mounts.PathState { return f.look(p.path) })
	if !state.Evidence {
		return nil
	}
	m := &policy.Mount{Mounted: state.Mounted, ParentDevice: state.ParentDevice, DeviceNode: state.Content == mounts.DeviceNode}
	m.Empty = state.Content == mounts.Empty || state.Content == mounts.Absent
	if top := state.Top; top != nil {
		m.MountPoint, m.FsType, m.Device, m.Root = top.Point, top.FsType, top.Device, top.Filesystem().Root
		m.Options, m.SuperOptions = redact.Flags(top.Options), redact.Flags(top.SuperOptions)
		m.Damage = f.o.known.Damage(f.o.Request.VolumeId, top)
		if probe {
			m.Health = f.answer(p, l).Health
			m.MountedElsewhere = m.Health == policy.Health_HUNG && f.o.core.Mounts.BoundElsewhere(state)
		}
	}
	return m
}

func (o *operation) attachments() *policy.Attachments {
	fact := o.known.Attachments()
	if o.Method.Name == policy.ListVolumes {
		o.core.firstListing.CompareAndSwap(0, time.Now().UnixMilli())
		fact.FirstListingMs = o.core.firstListing.Load()
	}
	return fact
}

func (o *operation) past(attempted bool) *policy.Past {
	s := o.known.StateForHistory()
	past := &policy.Past{History: o.history, InDoubt: s.InDoubt, ArgumentsChanged: true, SecretsChanged: true}
	if !attempted || o.Method.Teardown() {
		past.History = o.historyOf(s)
	}
	if o.Method.SetsUp() {
		past.Leftover, past.UndoAllowed = guard.Leftover(s), guard.Undo(s) == nil
		last := o.core.lastErrors.get(o.known.Key)
		past.LastError, past.Undos = last.outcome, last.undos
		past.LeftoverInMemory = past.Leftover && s.InMemory
	}
	if success := s.Record.Success; !success.IsZero() {
		secrets := o.secretsDigest()
		past.LastSuccessMs = success.At.UnixMilli()
		past.ArgumentsChanged = success.Arguments != o.Arguments()
		past.SecretsChanged = success.Secrets != secrets || success.HasSecrets != (secrets != "")
	}
	return past
}

// secretsDigest tells this call's secrets from another's.
func (o *operation) secretsDigest() string {
	return o.digest.get(func() string { return o.Secrets.Digest(o.core.hashKey) })
}

// own is the path that the call itself works on.
func (f *facts) own() *pathFacts {
	if f.o.Method.Subject == method.Stage {
		return &f.staging
	}
	return &f.target
}
