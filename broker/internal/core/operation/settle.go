package operation

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// The pauses between looks for a mount. A look costs little while the table is unchanged.
const (
	firstLookPause   = 5 * time.Millisecond
	longestLookPause = 100 * time.Millisecond
)

// pollUntil reports whether the condition came true within the limit.
func pollUntil(ctx context.Context, limit time.Duration, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := wait.Backoff(0); !condition(); {
		if wait.Sleep(ctx, pause.Next(firstLookPause, longestLookPause)) != nil {
			return condition()
		}
	}
	return true
}

// answered is one policy's answer after an attempt.
type answered struct {
	decided
	// err is that of a broken policy.
	err error
}

// askAll asks the policies after an attempt. Those that want to await the mount
// share one wait, and are then asked again.
func (o *operation) askAll(ctx context.Context, asked []*chain.Link, q question) []answered {
	began, answers := time.Now(), make([]answered, len(asked))
	var waiting []*chain.Link
	var limit time.Duration
	for i, l := range asked {
		d, err := o.askAfter(ctx, l, q)
		if answers[i] = (answered{decided{l, d}, err}); d.GetAwaitMountMs() > 0 {
			waiting, limit = append(waiting, l), max(limit, guard.AwaitMount(o.Method, d))
		}
	}
	if len(waiting) > 0 {
		o.awaitMount(ctx, waiting, limit-time.Since(began))
		q.facts, q.settled = o.newFacts(ctx, q.facts.result, q.deadline), true
		for i, a := range answers {
			if a.GetAwaitMountMs() > 0 {
				answers[i].Decision, answers[i].err = o.askAfter(ctx, a.by, q)
			}
		}
	}
	o.judgedUnmounted = q.facts.sawNoMount()
	return answers
}

// awaitMount ends early with a bypass, and when the teardown arrives.
func (o *operation) awaitMount(ctx context.Context, policies []*chain.Link, limit time.Duration) {
	if limit <= 0 || !o.known.Look(o.known.Key.Location).Evidence {
		return
	}
	ctx, stop := o.core.detach(ctx)
	defer stop()
	ctx, done := o.core.holds.while(ctx, o.anyEnforces(policies))
	defer done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if f := o.core.flights.Start(o.flightSubject(), "", cancel); f != nil {
		defer o.core.flights.End(f, wire.Result{})
		o.traced.Enter(trace.AwaitingMount)
		o.core.Await(ctx, limit, func() bool { return o.known.Look(o.known.Key.Location).Mounted })
		o.traced.Enter(trace.Deciding)
	}
}

// predict waits for the mount in the background, since a policy that observes
// must not delay the call. Its step is traced only if no mount has come.
func (o *operation) predict(step trace.Step, d *policy.Decision) {
	core, source, location, limit := o.core, o.core.evidence(o.Setup), o.known.Key.Location, guard.AwaitMount(o.Method, d)
	traced := o.traced
	step.Late = true
	o.predictions = append(o.predictions, func() {
		if !core.Await(core.stopped, limit, func() bool { return source.Look(location).Mounted }) && core.stopped.Err() == nil {
			traced.Step(step)
		}
	})
}

// startPredictions runs once the operation has ended.
func (o *operation) startPredictions() {
	if predictions := o.predictions; len(predictions) > 0 {
		o.core.Background(func() {
			for _, predict := range predictions {
				predict()
			}
		})
	}
}

// sawNoMount reports whether the policies were shown an OK stage or publish with nothing mounted.
func (f *facts) sawNoMount() bool {
	own := f.own()
	return f.result.OK() && f.o.Method.SetsUp() && own.state.value.Evidence && !own.state.value.Mounted
}

// recordPendingMount keeps a mount that comes after its OK was failed from being taken for a leftover (G4).
func (o *operation) recordPendingMount() {
	if o.judgedUnmounted {
		o.apply(journal.FailedUnmounted{})
	}
}
