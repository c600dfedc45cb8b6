package watch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// Cluster is the API server, as far as an eviction needs it.
type Cluster interface {
	// Pods returns this node's pods by UID, as they were less than [guard.EvictionGap] ago. Nobody changes the map.
	Pods(ctx context.Context) (map[string]guard.Pod, error)
	// Uses returns Used of the pod's volume that kubelet calls by this name.
	Uses(ctx context.Context, pod guard.Pod, name string) (bool, error)
	// Registered reports whether this node's kubelet knows the driver.
	Registered(ctx context.Context) (bool, error)
	// Evict asks the Eviction API for exactly this pod. Its error may wrap [ErrBudget] or [ErrRefused].
	Evict(ctx context.Context, pod guard.Pod) error
}

// With these errors the API server says that it has not evicted the pod. After any other, it may have.
var (
	ErrBudget  = errors.New("a disruption budget does not allow it now")
	ErrRefused = errors.New("the API server refused")
)

const (
	// pollEvery is how often the wishes are gone through while there are any.
	pollEvery = time.Second
	// A wish that the API server has been asked about is tried again after a wait that doubles between these.
	firstRetry, lastRetry = 10 * time.Second, 2 * time.Minute
)

// wish is one policy's wish for one mount.
type wish struct {
	mount *watched
	*told
}

// runEvictions has a goroutine of its own, so that a slow API server delays no report.
func (w *Watcher) runEvictions(ctx context.Context) {
	for ctx.Err() == nil {
		var next <-chan time.Time
		standing := w.wishes()
		w.forgetRenewals(standing)
		for _, wish := range standing {
			w.pursue(ctx, wish)
			next = time.After(pollEvery)
		}
		select {
		case <-next:
		case <-w.wished:
		case <-ctx.Done():
		}
	}
}

// wishes returns the standing ones, those for the longest dead mount first. One that has come to nothing goes to the back.
func (w *Watcher) wishes() (all []wish) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range w.watched {
		for _, t := range m.told {
			if t.wish != nil {
				all = append(all, wish{m, t})
			}
		}
	}
	slices.SortFunc(all, func(a, b wish) int { return cmp.Or(a.tried.Compare(b.tried), a.mount.since.Compare(b.mount.since)) })
	return all
}

// eviction returns what is known of the wish's own mount. Its Condition is WELL if the wish no longer stands. The caller holds mu.
func (w *Watcher) eviction(wish wish) guard.Eviction {
	m := wish.mount
	e := guard.Eviction{Now: time.Now(), Grants: wish.link.Grants, Since: m.since, PodUID: m.podUID, Driver: w.driver.Driver, Last: w.latest.at}
	if w.watched[m.Path] == m && m.told[wish.link.Name] == wish.told {
		e.Condition = m.finding.Condition
	}
	return e
}

// state returns what is known without asking anyone.
func (w *Watcher) state(wish wish) (published, guard.Eviction) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.eviction(wish)
	if w.latest.pod != "" && w.latest.unsure == nil {
		for _, other := range w.watched {
			e.LastLeaving = e.LastLeaving || other.podUID == w.latest.pod
		}
	}
	return wish.mount.published, e
}

// pursue evicts the wish's pod if it is due and G12 allows it.
func (w *Watcher) pursue(ctx context.Context, wish wish) {
	current, known, release := w.Core.Borrow()
	defer release()
	p, e := w.state(wish)
	if e.Condition == policy.Condition_WELL || e.Now.Before(wish.retry) || e.Now.Before(guard.EvictAt(e, wish.wish)) ||
		!slices.Contains(current.Watching(p.request), wish.link) {
		return
	}
	t := try{Watcher: w, wish: wish, chain: current, known: known, published: p, how: watchedBy(current, p), about: p.call()}
	// A bypass or a reload ends the try.
	ctx, done := w.Core.WhileIdle(ctx, p.Volume, p.Path, t.how.stands)
	defer done()
	switch refusal := guard.EvictNow(e, wish.wish); {
	case refusal == nil:
		t.run(ctx)
	case guard.EvictMount(e) != nil || e.Driver.Problem != "": // or else the driver is about to be asked
		t.settle(ctx, t.refused(refusal), pollEvery)
	}
}

// try is one try at a wish that is due.
type try struct {
	*Watcher
	wish      wish
	chain     *chain.Chain
	known     evidence.Source
	published published
	how       wanted
	about     trace.Call
}

func (t *try) run(ctx context.Context) {
	pods, err := t.Cluster.Pods(ctx)
	if err != nil {
		t.putOff(ctx, t.attempted(err))
		return
	}
	t.name(pods)
	listed := t.confirm(pods)
	c, err := t.candidate(ctx, t.published, pods)
	if c.Pod != nil {
		t.about.PodNamespace, t.about.PodName = c.Pod.Namespace, c.Pod.Name
	}
	if err != nil {
		t.putOff(ctx, t.attempted(err))
		return
	}
	_, e := t.state(t.wish)
	if e.LastLeaving = e.LastLeaving || listed; !t.allowed(ctx, e, c) {
		return
	}
	renewed, refusal := t.renewStages(ctx)
	if refusal != nil {
		t.putOff(ctx, t.refused(refusal))
		return
	}
	if renewed {
		return // that may have taken long, so the next try asks everything again
	}
	// All of that took time, so the driver and the pod's own mount are asked last.
	t.askDriver(ctx)
	answered := t.examineAgain(ctx, e.Condition)
	if _, e = t.state(t.wish); e.Condition == policy.Condition_WELL || ctx.Err() != nil {
		return
	}
	if e.Condition = answered; !t.allowed(ctx, e, c) {
		return
	}
	if !t.wish.link.Observe {
		err = t.evict(ctx, *c.Pod, c.Last.For(*c.Pod, e.Now))
	}
	t.putOff(context.WithoutCancel(ctx), t.attempted(err))
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.wish.wish = nil
	}
}

// allowed asks the guard. What is only a matter of moments is no refusal, and leaves the wish its place.
func (t *try) allowed(ctx context.Context, e guard.Eviction, c guard.Candidate) bool {
	refusal := guard.Evict(e, t.wish.wish, t.NodeName, c)
	switch {
	case refusal == nil:
		return true
	case guard.EvictNow(e, t.wish.wish) != nil:
	case guard.AwaitsReplacement(e, t.wish.wish, t.NodeName, c):
		t.mu.Lock()
		defer t.mu.Unlock()
		t.wish.outcome = "it waits until " + c.Waiting + " has got its volumes"
	default:
		t.putOff(ctx, t.refused(refusal))
	}
	return false
}

// examineAgain returns WELL if nothing can be said.
func (t *try) examineAgain(ctx context.Context, was policy.Condition) (answered policy.Condition) {
	t.examineAll(ctx, t.known, []published{t.published}, func(published) wanted { return t.how }, func(_ published, f *policy.Finding) {
		if answered = f.Condition; answered != was {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.wish.mount.since = time.Now() // the next round may not see that it has not been dead all along
		}
	})
	return answered
}

// name gives the mounts their pods' names, for status and doctor.
func (w *Watcher) name(pods map[string]guard.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range w.watched {
		if m.pod == "" && pods[m.podUID].Name != "" {
			m.pod = podName(pods[m.podUID])
		}
	}
}

func (t *try) refused(r *guard.Refusal) trace.Step {
	if t.wish.link.Observe {
		return with(trace.Step{}, trace.Evicted, trace.EvictionObserved, "the pod would not be evicted: "+r.Reason())
	}
	return with(trace.Step{Guarantee: r.Guarantee()}, trace.Refused, chain.Evict, r.Reason())
}

func (t *try) attempted(err error) trace.Step {
	switch observes := t.wish.link.Observe; {
	case observes && err == nil:
		return with(trace.Step{}, trace.Evicted, trace.EvictionObserved, "the pod "+t.about.PodNamespace+"/"+t.about.PodName+" would be evicted")
	case observes:
		return with(trace.Step{}, trace.Evicted, trace.EvictionObserved, "the pod would not be evicted: "+err.Error())
	case err == nil:
		return with(trace.Step{}, trace.Evicted, trace.EvictionDone, "the pod was evicted, so that its replacement mounts the volume anew")
	case errors.Is(err, ErrBudget):
		return with(trace.Step{}, trace.Evicted, trace.EvictionBlocked, "the pod was not evicted: "+err.Error())
	default:
		return with(trace.Step{}, trace.Evicted, trace.EvictionFailed, "the pod could not be evicted: "+err.Error())
	}
}

// putOff settles a try that has asked the API server.
func (t *try) putOff(ctx context.Context, s trace.Step) {
	t.settle(ctx, s, t.wish.backoff.Next(firstRetry, lastRetry))
}

// settle notes what became of the wish, and traces that unless it is the same as last time.
func (t *try) settle(ctx context.Context, s trace.Step, retry time.Duration) {
	if ctx.Err() != nil {
		return // a call, a bypass or a reload has cut it short
	}
	wish, now := t.wish, time.Now()
	t.mu.Lock()
	news := wish.outcome != s.Reason
	wish.outcome, wish.tried, wish.retry = s.Reason, now, now.Add(retry)
	t.mu.Unlock()
	if s.Policy, s.Observed, s.Condition = wish.link.Name, wish.link.Observe, wish.condition; news {
		t.trace(t.about, s)
	}
}
