package policytest

import (
	"context"
	"slices"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// scriptedModule stands between the core and the module. It gives the module the
// case's clock and randomness, so that a case always ends the same.
type scriptedModule struct {
	plugins.Module
	*caseRun
}

// scriptedRules is a scripted module that reads the messages.
type scriptedRules struct {
	scriptedModule
	rules chain.ReadsMessages
}

func (s *caseRun) script(m plugins.Module) plugins.Module {
	if rules, reads := m.(chain.ReadsMessages); reads {
		return scriptedRules{scriptedModule{m, s}, rules}
	}
	return scriptedModule{m, s}
}

func (p scriptedRules) DecideOn(ctx context.Context, e *policy.Event, messages call.Messages) (*policy.Decision, error) {
	return p.ask(ctx, e, func(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
		return p.rules.DecideOn(ctx, e, messages)
	})
}

func (p scriptedModule) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	return p.ask(ctx, e, p.Module.Decide)
}

func (p scriptedModule) ask(ctx context.Context, e *policy.Event, decide func(context.Context, *policy.Event) (*policy.Decision, error)) (*policy.Decision, error) {
	if !p.enabled {
		return &policy.Decision{}, nil
	}
	p.got.events++
	e = p.onCaseClock(e)
	for _, fact := range facts.All {
		if fact.In(&p.shown) && slices.ContainsFunc(p.Manifest().GetHooks(), func(h *policy.Hook) bool { return slices.Contains(h.GetFacts(), fact.Fact) }) {
			fact.Copy(e.Facts, &p.shown)
		}
	}
	// The caller's deadline is scripted too, and must not replace the module's real timeout.
	d, err := decide(context.WithoutCancel(ctx), e)
	if err != nil {
		return nil, err
	}
	if d.Schedule != nil {
		p.got.schedule = d.Schedule
	}
	if d.Pause != nil {
		p.got.pause = d.Pause
	}
	return withoutDelays(d), nil
}

func (s *caseRun) onCaseClock(e *policy.Event) *policy.Event {
	shift := s.start.UnixMilli() - s.began.UnixMilli()
	e = e.CloneVT()
	e.NowMs, e.Random = s.Now().UnixMilli(), uint64(s.Facts.Random) //nolint:gosec // any bits will do
	move := func(ms *int64) {
		if *ms != 0 {
			*ms = min(*ms, s.began.UnixMilli()) + shift
		}
	}
	if past := e.GetFacts().GetPast(); past != nil {
		move(&past.LastSuccessMs)
	}
	if page := e.GetFacts().GetAttachments(); page != nil {
		move(&page.ListingMs)
		move(&page.FirstListingMs)
	}
	for _, a := range e.GetFacts().GetAttachments().GetEntries() {
		move(&a.ConfirmedMs)
		for _, stated := range s.Facts.Attachments {
			if failed := stated.MountFailed; failed != nil && !failed.Never && stated.VolumeID == a.VolumeId && stated.NodeID == a.NodeId {
				a.MountFailedMs = s.start.Add(-failed.Ago).UnixMilli()
			}
		}
	}
	return e
}

// withoutDelays keeps the queues, which run on real time, from holding a case
// up. It leaves alone what is malformed, for the core to find.
func withoutDelays(d *policy.Decision) *policy.Decision {
	d = d.CloneVT()
	if d.Pause != nil {
		d.Pause.ForMs = min(d.Pause.ForMs, 0)
	}
	for _, q := range d.Schedule.GetQueues() {
		if q.GetPerSecond() > 0 {
			q.PerSecond = 0
		}
	}
	return d
}
