package policytest

import (
	"context"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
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

// clock is a case's own time, which passes only as the case says.
type clock struct {
	// start is when the call began.
	start   time.Time
	elapsed time.Duration
}

func (c *clock) now() time.Time { return c.start.Add(c.elapsed) }

// asked is what the policy wanted of time and of the queues.
type asked struct {
	events   int
	waits    []time.Duration
	schedule *policy.Schedule
	pause    *policy.Pause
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
	p.asked.events++
	e = p.onCaseClock(e)
	for _, fact := range facts.All {
		if fact.In(&p.told) && slices.ContainsFunc(p.Manifest().GetHooks(), func(h *policy.Hook) bool { return slices.Contains(h.GetFacts(), fact.Fact) }) {
			fact.Copy(e.Facts, &p.told)
		}
	}
	// The caller's deadline is scripted too, and must not replace the module's real timeout.
	d, err := decide(context.WithoutCancel(ctx), e)
	if err != nil {
		return nil, err
	}
	if d.Schedule != nil {
		p.asked.schedule = d.Schedule
	}
	if d.Pause != nil {
		p.asked.pause = d.Pause
	}
	return withoutDelays(d), nil
}

func (s *caseRun) onCaseClock(e *policy.Event) *policy.Event {
	shift := s.clock.start.UnixMilli() - s.began.UnixMilli()
	e = e.CloneVT()
	e.NowMs, e.Random = s.clock.now().UnixMilli(), uint64(s.Facts.Random) //nolint:gosec // any bits will do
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

// answering lets the time of the driver's answer pass.
func (s *caseRun) answering(a cases.Answer) {
	if !s.enabled {
		return
	}
	if a.Delivery == cases.Died {
		s.told.Deaths = nil // the core counts this one itself
	}
	for _, fact := range facts.All {
		if fact.In(&a.Told) {
			fact.Copy(&s.told, &a.Told)
		}
	}
	if s.clock.elapsed += a.Took; a.CallerLeaves {
		s.transcript.add("the caller gives up")
		s.leave()
	}
}

func (s *caseRun) Now() time.Time { return s.clock.now() }

func (s *caseRun) Background(work func()) { work() }

func (s *caseRun) Sleep(ctx context.Context, d time.Duration) error {
	s.asked.waits = append(s.asked.waits, d)
	s.clock.elapsed += d
	s.transcript.add("the broker waits %s", d)
	return ctx.Err()
}

// Await lets a late mount appear, if it comes within the limit.
func (s *caseRun) Await(_ context.Context, limit time.Duration, mounted func() bool) bool {
	limit = limit.Round(100 * time.Millisecond) // the core has taken off what the decisions took
	if late := s.mountTable.late; late != nil && late.After <= limit {
		limit = late.After
		s.mountTable.catchUp()
	}
	s.clock.elapsed += limit
	s.transcript.add("the broker waits %s for the mount", limit)
	return mounted()
}

// caller is a context whose deadline comes closer only on the case's clock.
type caller struct {
	context.Context //nolint:containedctx // it is one
	caseRun         *caseRun
}

func (c caller) Deadline() (time.Time, bool) {
	return time.Now().Add(c.caseRun.Deadline - c.caseRun.clock.elapsed), true
}
