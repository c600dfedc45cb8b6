package rehearsal

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// scripted stands between the core and the module. It gives the module the
// case's clock and randomness, so that a case always ends the same.
type scripted struct {
	plugins.Module
	scene *scene
	// awake is set once the facts have been arranged.
	awake bool
	steps []trace.Step
	asked asked
}

// asked is what the policy wanted of time and of the queues.
type asked struct {
	events   int
	waits    []time.Duration
	schedule *policy.Schedule
	pause    *policy.Pause
}

func (p *scripted) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	if !p.awake {
		return &policy.Decision{}, nil
	}
	p.asked.events++
	// The caller's deadline is scripted too, and must not replace the module's real timeout.
	d, err := p.Module.Decide(context.WithoutCancel(ctx), p.onCaseClock(e))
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

func (p *scripted) onCaseClock(e *policy.Event) *policy.Event {
	s := p.scene
	var shift int64
	if !s.Facts.Now.IsZero() {
		shift = s.Facts.Now.UnixMilli() - s.began.UnixMilli()
	}
	e = e.CloneVT()
	e.NowMs, e.Random = s.began.UnixMilli()+shift+p.waited().Milliseconds(), s.Facts.Random
	move := func(ms *int64) {
		if *ms != 0 {
			*ms = min(*ms, s.began.UnixMilli()) + shift
		}
	}
	if past := e.GetFacts().GetPast(); past != nil {
		move(&past.LastSuccessMs)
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

func (p *scripted) waited() (sum time.Duration) {
	for _, wait := range p.asked.waits {
		sum += wait
	}
	return sum
}

func (s *scene) sleep(ctx context.Context, d time.Duration) error {
	s.policy.asked.waits = append(s.policy.asked.waits, d)
	s.story.add("the broker waits %s", d)
	return ctx.Err()
}

// caller is a context whose deadline draws nearer only by the core's waits.
type caller struct {
	context.Context //nolint:containedctx // it is one
	scene           *scene
}

func (c caller) Deadline() (time.Time, bool) {
	return time.Now().Add(c.scene.Deadline - c.scene.policy.waited()), true
}
