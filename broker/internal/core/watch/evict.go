package watch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/notes"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// Pods is the API server, as far as an eviction needs it.
type Pods interface {
	// Pod returns the pod with this UID on this node, as it was seconds ago at most. It returns nil if there is none.
	Pod(ctx context.Context, uid string) (*guard.Pod, error)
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
	driverTimeout         = 2 * time.Second
)

// roundsOwner has the notes of the rounds. No policy can have that name.
var roundsOwner = notes.Owner{Policy: "#evictions"}

// evictions belongs to the goroutine that evicts.
type evictions struct {
	last    time.Time
	lastPod string
	// unready is when the driver was last found not to be ready. That answer serves all wishes for pollEvery.
	unready time.Time
}

// wish is one policy's wish for one mount.
type wish struct {
	mount *watched
	*told
}

// runEvictions has a goroutine of its own, so that a slow API server delays no report.
func (w *Watcher) runEvictions(ctx context.Context) {
	for ctx.Err() == nil {
		var next <-chan time.Time
		for _, wish := range w.wishes() {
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

// wishes returns the standing ones, those for the longest dead mount first.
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
	slices.SortFunc(all, func(a, b wish) int { return a.mount.since.Compare(b.mount.since) })
	return all
}

// state returns what is known without asking anyone. Its Condition is WELL if the wish no longer stands.
func (w *Watcher) state(current *chain.Chain, wish wish) (published, guard.Eviction) {
	w.mu.Lock()
	defer w.mu.Unlock()
	m := wish.mount
	e := guard.Eviction{
		Now: time.Now(), Grants: wish.link.Grants, Since: m.since, PodUID: m.podUID, Last: w.evictions.last,
		Enforcing: !wish.link.Observe && slices.Contains(current.Watching(m.request), wish.link),
	}
	if w.watched[m.Path] == m && m.told[wish.link.Name] == wish.told {
		e.Condition = m.finding.Condition
	}
	for _, other := range w.watched {
		e.LastLeaving = e.LastLeaving || other.podUID != "" && other.podUID == w.evictions.lastPod
	}
	return m.published, e
}

// pursue evicts the wish's pod if it is due and G12 allows it.
func (w *Watcher) pursue(ctx context.Context, wish wish) {
	current, known, release := w.Core.Borrow()
	defer release()
	p, e := w.state(current, wish)
	if !e.Enforcing || e.Condition == policy.Condition_WELL || e.Now.Before(wish.retry) || e.Now.Before(guard.EvictAt(e, wish.wish)) {
		return
	}
	how := watchedBy(current, p)
	ctx, done := w.Core.WhileIdle(ctx, p.Volume, p.Path, how.stands)
	defer done()
	// The driver is asked only if nothing else is in the way.
	e.DriverReady = true
	e.DriverReady = guard.EvictNow(e, wish.wish) == nil && w.driverReady(ctx, known)
	if refusal := guard.EvictNow(e, wish.wish); refusal != nil {
		w.settle(ctx, wish, p.call(), refused(refusal), pollEvery)
		return
	}
	retry := wish.backoff.Next(firstRetry, lastRetry)
	pod, err := w.Pods.Pod(ctx, p.podUID)
	if err != nil {
		w.settle(ctx, wish, p.call(), attempted(err), retry)
		return
	}
	// All of that took time, so the pod's own mount is asked last.
	var answered policy.Condition
	w.examineAll(ctx, known, []published{p}, func(published) wanted { return how }, func(_ published, f *policy.Finding) {
		if answered = f.Condition; answered != e.Condition {
			w.mu.Lock()
			defer w.mu.Unlock()
			wish.mount.since = time.Now() // the next round may not see that it has not been dead all along
		}
	})
	if _, now := w.state(current, wish); now.Condition != e.Condition || !now.Enforcing || ctx.Err() != nil {
		return
	}
	e.Now, e.Condition = time.Now(), answered
	last, about := w.lastRound(pod), p.call()
	if pod != nil {
		about.PodNamespace, about.PodName = pod.Namespace, pod.Name
	}
	if refusal := guard.Evict(e, wish.wish, w.NodeName, pod, last); refusal != nil {
		w.settle(ctx, wish, about, refused(refusal), retry)
		return
	}
	w.settle(context.WithoutCancel(ctx), wish, about, attempted(w.evict(ctx, *pod, last.For(*pod, e.Now))), retry)
}

// evict counts an eviction whose answer was lost as one that took place.
func (w *Watcher) evict(ctx context.Context, pod guard.Pod, round guard.Round) error {
	// The round is noted first, so that no crash can hide it from the next run.
	noted, commit, err := w.Notes.Apply(roundsOwner, notes.Subject{}, []*policy.NoteChange{{
		Key: pod.ControllerUID, Shared: true, Provisional: true, KeepMs: guard.RoundsKept.Milliseconds(),
		Number: round.Number, Text: strconv.FormatInt(round.Began.UnixMilli(), 10),
	}})
	if err != nil {
		return fmt.Errorf("too many controllers have had pods evicted today: %w", err)
	}
	_ = commit.Wait(driverTimeout) // on a sick disk the note holds in memory
	if err = w.Pods.Evict(ctx, pod); errors.Is(err, ErrBudget) || errors.Is(err, ErrRefused) {
		w.Notes.TakeBack(noted)
	} else {
		w.evictions.last, w.evictions.lastPod = time.Now(), pod.UID
	}
	return err
}

func (w *Watcher) lastRound(pod *guard.Pod) guard.Round {
	if pod == nil {
		return guard.Round{}
	}
	note := w.Notes.Read(roundsOwner, notes.Subject{}, true).GetShared()[pod.ControllerUID]
	began, _ := strconv.ParseInt(note.GetText(), 10, 64) // evict wrote it
	return guard.Round{Number: note.GetNumber(), Began: time.UnixMilli(began)}
}

func (w *Watcher) driverReady(ctx context.Context, known evidence.Source) bool {
	if time.Since(w.evictions.unready) < pollEvery {
		return false
	}
	ready := probeDriver(ctx, known)
	if !ready {
		w.evictions.unready = time.Now()
	}
	return ready
}

func probeDriver(ctx context.Context, known evidence.Source) bool {
	ctx, cancel := context.WithTimeout(ctx, driverTimeout)
	defer cancel()
	result := known.Instances.Forward(ctx, method.Find(policy.Probe), nil, wire.Forwarding{})
	var reply csi.ProbeResponse
	if !result.OK() || proto.Unmarshal(result.Body, &reply) != nil {
		return result.Code() == policy.Code_UNIMPLEMENTED
	}
	return reply.GetReady() == nil || reply.GetReady().GetValue()
}

func refused(r *guard.Refusal) trace.Step {
	return trace.Step{Kind: trace.Refused, Action: chain.Evict, Guarantee: r.Guarantee(), Reason: r.Reason()}
}

func attempted(err error) trace.Step {
	switch {
	case err == nil:
		return with(trace.Step{}, trace.Evicted, trace.EvictionDone, "the pod was evicted, so that its replacement mounts the volume anew")
	case errors.Is(err, ErrBudget):
		return with(trace.Step{}, trace.Evicted, trace.EvictionBlocked, "the pod was not evicted: "+err.Error())
	default:
		return with(trace.Step{}, trace.Evicted, trace.EvictionFailed, "the pod could not be evicted: "+err.Error())
	}
}

// settle notes what became of a wish, and traces that unless it is the same as last time.
func (w *Watcher) settle(ctx context.Context, wish wish, about trace.Call, s trace.Step, retry time.Duration) {
	if ctx.Err() != nil {
		return // a call, a bypass or a reload has cut it short
	}
	w.mu.Lock()
	news := wish.outcome != s.Reason
	wish.outcome, wish.retry = s.Reason, time.Now().Add(retry)
	if s.Kind == trace.Evicted && s.Action == trace.EvictionDone {
		wish.wish = nil
	}
	w.mu.Unlock()
	if s.Policy, s.Condition = wish.link.Name, wish.condition; news {
		w.trace(about, s)
	}
}
