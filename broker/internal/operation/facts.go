package operation

import (
	"context"
	"errors"
	"slices"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/mounts"
	"github.com/csiward/csiward/broker/internal/redact"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// facts gathers each fact at most once for a phase, when a policy first asks.
type facts struct {
	o   *operation
	ctx context.Context //nolint:containedctx // the phase's, which facts do not outlive
	// result is nil before the first attempt.
	result *wire.Result

	refreshed       bool
	past            lazy[*policy.Past]
	target, staging pathFacts
	stage           lazy[*policy.Stage]
	livePublishes   lazy[[]string]
	attachments     lazy[*policy.Attachments]
	reported        lazy[*policy.Reported]
}

type pathFacts struct {
	path   string
	place  lazy[mounts.Place]
	health lazy[policy.Health]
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

func (o *operation) newFacts(ctx context.Context, result *wire.Result) *facts {
	return &facts{o: o, ctx: ctx, result: result, target: pathFacts{path: o.request.TargetPath}, staging: pathFacts{path: o.request.StagingPath}}
}

func (f *facts) look(path string) mounts.Place {
	if path == "" {
		return mounts.Place{}
	}
	// A remount that came with a new mount must show in its options.
	if o := f.o; !f.refreshed && f.result != nil && o.SeesMounts && o.Method.SetsUp() && o.history != policy.History_REPEAT {
		o.core.Mounts.Refresh()
		f.refreshed = true
	}
	return f.o.look(path)
}

func (f *facts) lookUp() *policy.Reported {
	if f.result != nil && f.result.Delivery == policy.Delivery_UNSENT {
		// The driver is away or the caller has gone, and a lookup would only hold the turn.
		return &policy.Reported{Failed: true}
	}
	return f.o.reported(f.ctx)
}

// wantedBy returns the facts that the policy asked for. One that observes gets
// none whose gathering the driver or its mounts could notice.
func (f *facts) wantedBy(l *chain.Link, wanted chain.Facts) *policy.Facts {
	m, got := f.o.Method, &policy.Facts{}
	if wanted.Has(policy.Fact_PAST) && m.Subject != "" {
		got.Past = f.past.get(func() *policy.Past { return f.o.past(f.result != nil) })
	}
	if wanted.Has(policy.Fact_MOUNTS) && m.Node {
		probe := wanted.Has(policy.Fact_STALENESS) && !l.Observe && m.Changes()
		got.Target, got.Staging = f.mount(&f.target, probe), f.mount(&f.staging, probe)
		got.Stage, got.LivePublishes = f.stage.get(f.o.stageFact), f.livePublishes.get(f.o.livePublishes)
	}
	if wanted.Has(policy.Fact_ATTACHMENTS) {
		got.Attachments = f.attachments.get(f.o.attachments)
	}
	if wanted.Has(policy.Fact_REPORTED_ATTACHMENT) && !l.Observe {
		got.Reported = f.reported.get(f.lookUp)
	}
	if cluster := f.o.core.Cluster; wanted.Has(policy.Fact_PERSISTENT_VOLUME) && cluster != nil {
		got.PersistentVolume = cluster.PersistentVolume(f.o.request.VolumeId)
	}
	if wanted.Has(policy.Fact_MESSAGES) {
		reveal := slices.Contains(l.Grants, policy.Grant_SECRETS)
		got.RequestJson = f.o.RequestJSON(reveal)
		if f.result != nil && f.result.OK() {
			got.ReplyJson = call.ReplyJSON(m, f.result.Body, reveal)
		}
	}
	return got
}

// probe says whether a mount answers. The operation's teardown does not wait for
// that: its arrival ends the probe, which then counts as unanswered.
func (o *operation) probe(ctx context.Context, place mounts.Place) policy.Health {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	f := &flight{ends: o.ends(), cancel: cancel}
	if !o.core.flights.launch(f) {
		return policy.Health_HUNG
	}
	defer o.core.flights.drop(f)
	health := o.core.Mounts.Probe(ctx, place)
	if errors.Is(context.Cause(ctx), errOpposed) {
		return policy.Health_HUNG
	}
	return health
}

func (f *facts) mount(p *pathFacts, probe bool) *policy.Mount {
	place := p.place.get(func() mounts.Place { return f.look(p.path) })
	if !place.Evidence {
		return nil
	}
	m := &policy.Mount{Mounted: place.Mounted, ParentDevice: place.ParentDevice}
	if top := place.Top; top != nil {
		m.MountPoint, m.FsType, m.Device = top.Point, top.FsType, top.Device
		m.Options, m.SuperOptions = redact.Flags(top.Options), redact.Flags(top.SuperOptions)
		if probe {
			m.Health = p.health.get(func() policy.Health { return f.o.probe(f.ctx, place) })
		}
	}
	return m
}

func (o *operation) past(attempted bool) *policy.Past {
	s := o.stateForHistory()
	past := &policy.Past{History: o.history, InDoubt: s.InDoubt, ArgumentsChanged: true, SecretsChanged: true}
	if !attempted || o.Method.Teardown() {
		past.History = o.historyOf(s)
	}
	if o.Method.SetsUp() {
		past.Leftover, past.UndoAllowed = guard.Leftover(s), guard.Undo(s) == nil
	}
	if success := s.Record.Success; !success.IsZero() {
		secrets := o.Secrets.Digest(o.core.hashKey)
		past.LastSuccessMs = success.At.UnixMilli()
		past.ArgumentsChanged = success.Arguments != o.sameArguments()
		past.SecretsChanged = success.Secrets != secrets || success.HasSecrets != (secrets != "")
	}
	return past
}

func (o *operation) stageFact() *policy.Stage {
	record := o.core.Book.Get(o.stageKey())
	if !record.Exists() {
		return nil
	}
	return &policy.Stage{LeftMount: record.LeftMount, RestageAllowed: o.mayRestage() == nil}
}

func (o *operation) livePublishes() []string {
	if o.request.StagingPath == "" {
		return nil
	}
	var live []string
	for _, r := range o.publishesOf(o.request.StagingPath) {
		if o.look(r.Place).Mounted {
			live = append(live, r.Place)
		}
	}
	slices.Sort(live)
	return live
}
