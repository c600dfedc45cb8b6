package watch

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// maxText bounds a module's words, in bytes.
const maxText = 4 << 10

// reported is what a policy last heard of a mount, and what it made of that.
type reported struct {
	// link is the policy as it was configured then.
	link      *chain.Link
	condition policy.Condition
	// evict is set while the policy wants the pod evicted.
	evict *policy.Evict
	// outcome is what became of that request when it was last tried, and retry is when it is tried again.
	outcome      string
	tried, retry time.Time
	backoff      wait.Backoff
}

// report gives the mount's condition to each policy that has not heard it. A reload makes every policy a new one.
func (w *Watcher) report(ctx context.Context, current *chain.Chain, known evidence.Source, m *watched) {
	w.mu.Lock()
	p, found := m.published, m.finding
	w.mu.Unlock()
	for _, l := range current.Watching(p.request) {
		w.mu.Lock()
		last := m.reported[l.Name]
		w.mu.Unlock()
		// A policy that now only observes cannot tell that a mount is still dead, and must not call it well.
		if last == nil || l.Observe && !last.link.Observe {
			last = &reported{}
		}
		if last.condition == found.Condition && (last.link == l || found.Condition == policy.Condition_WELL) {
			continue
		}
		finding := found.CloneVT()
		finding.Previous = last.condition
		evict := w.ask(ctx, l, p, &policy.Event{
			Phase: policy.Phase_WATCH, Method: policy.NodePublishVolume, Kind: method.Find(policy.NodePublishVolume).Kind,
			Driver: known.Instances.Driver(), Request: p.request, Facts: &policy.Facts{Finding: finding},
			Attempt: 1, NowMs: time.Now().UnixMilli(), Random: rand.Uint64(), //nolint:gosec // for jitter
		})
		w.mu.Lock()
		m.reported[l.Name] = &reported{link: l, condition: found.Condition, evict: evict}
		w.mu.Unlock()
		if evict != nil {
			w.requested.Send()
			w.driverWanted.Send()
		}
	}
}

// ask returns the eviction that the policy requests. A policy that fails has decided nothing.
func (w *Watcher) ask(ctx context.Context, l *chain.Link, p published, e *policy.Event) *policy.Evict {
	d, err := l.Decide(ctx, chain.Watch, e)
	if ctx.Err() != nil {
		return nil
	}
	base := trace.Step{Policy: l.Name, Observed: l.Observe, Condition: e.Facts.Finding.Condition}
	steps := []trace.Step{with(base, trace.Matched, "", "")}
	for _, name := range d.GetCount() {
		steps = append(steps, with(base, trace.Counted, name, ""))
	}
	if err != nil {
		steps = append(steps, with(base, trace.Broke, "skip", err.Error()))
	} else if action := chain.Action(d); action != "" {
		steps = append(steps, with(base, trace.Decided, action, d.Reason))
	}
	w.trace(p.call(), steps...)
	return d.GetEvict()
}

// with needs no scrubbing: an event of the watch has no secret in it.
func with(s trace.Step, kind trace.Kind, action, reason string) trace.Step {
	s.Kind, s.Action, s.Reason = kind, action, printable.Clip(reason, maxText)
	return s
}

func (w *Watcher) trace(c trace.Call, steps ...trace.Step) {
	traced := w.Observer.Begin(c)
	for _, s := range steps {
		traced.Step(s)
	}
	traced.End(policy.Code_OK, "")
}
