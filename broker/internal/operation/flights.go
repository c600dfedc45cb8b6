package operation

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// errOpposed is why a flight is cancelled when the opposite call comes.
var errOpposed = errors.New("cancelled by the opposite call")

// flight is work that the opposite call cancels: an operation that may outlive
// its caller, or a probe, which has no arguments and so is never joined.
type flight struct {
	ends
	arguments string
	cancel    context.CancelCauseFunc
	landed    chan struct{}
	result    wire.Result
}

// ends is as much of a call as says which calls it is the opposite of.
type ends struct {
	method        *method.Method
	volume, place string
}

func (o *operation) ends() ends {
	place := o.key.Place
	if o.Method.Subject == "" && o.Request.TargetPath != "" {
		place = filepath.Clean(o.Request.TargetPath)
	}
	return ends{o.Method, o.Request.VolumeId, place}
}

// opposes reports whether the arrival of e makes the running call pointless.
// Reading a path's stats would also keep its teardown from unmounting it.
func (e ends) opposes(running ends) bool {
	if e.method.Subject == method.Attach && e.place == "" {
		return e.method.Opposite == running.method // a detach from every node
	}
	reads := e.method.Teardown() && running.method.Node && !running.method.Changes()
	return e.place == running.place && (e.method.Opposite == running.method || reads)
}

// flights holds a driver's flights, and the calls that wait for a turn, by volume.
type flights struct {
	mu      sync.Mutex
	flying  map[string][]*flight
	waiting map[string][]*ends
}

// join waits for a flight with the same arguments, if there is one.
func (o *operation) join(ctx context.Context) (wire.Result, bool) {
	if !slices.ContainsFunc(o.links, enforces) {
		return wire.Result{}, false
	}
	f := o.core.flights.find(o)
	if f == nil {
		return wire.Result{}, false
	}
	o.traced.Enter(trace.Joined)
	select {
	case <-f.landed:
		return f.result, true
	case <-ctx.Done():
		return unsent(ctx.Err()), true
	}
}

func (fs *flights) find(o *operation) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.flying[o.Request.VolumeId] {
		if f.method == o.Method && f.arguments == o.sameArguments() {
			return f
		}
	}
	return nil
}

// arrive cancels the flights that o opposes, and keeps new ones from starting
// until arrived is called.
func (fs *flights) arrive(o *operation) (opposed bool, arrived func()) {
	if o.Method.Subject == "" {
		return false, func() {}
	}
	e := o.ends()
	fs.mu.Lock()
	fs.waiting = add(fs.waiting, e.volume, &e)
	fs.mu.Unlock()
	return fs.cancelOpposites(o), func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		remove(fs.waiting, e.volume, &e)
	}
}

func (fs *flights) cancelOpposites(o *operation) (opposed bool) {
	e := o.ends()
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range slices.Clone(fs.flying[e.volume]) {
		if e.opposes(f.ends) {
			opposed = true
			f.cancel(errOpposed)
			remove(fs.flying, e.volume, f)
		}
	}
	return opposed
}

// launch fails if the opposite call is waiting already.
func (fs *flights) launch(f *flight) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if slices.ContainsFunc(fs.waiting[f.volume], func(e *ends) bool { return e.opposes(f.ends) }) {
		return false
	}
	fs.flying = add(fs.flying, f.volume, f)
	return true
}

func (fs *flights) drop(f *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	remove(fs.flying, f.volume, f)
}

func (fs *flights) land(o *operation, result wire.Result) {
	if o.flight == nil {
		return
	}
	fs.drop(o.flight)
	if !result.OK() {
		// A joiner's secrets differ, so it could not scrub these from the text.
		result = withMessage(result, result.Code(), o.scrub(result.Status.Message()))
	}
	o.flight.result = result
	close(o.flight.landed)
}

// outliveCaller returns the context for the attempts. Under a schedule it lasts
// until both the caller has gone and the schedule's time is up.
func (o *operation) outliveCaller(caller context.Context) (context.Context, context.CancelFunc) {
	// Waiting for the driver first keeps a call whose caller leaves meanwhile from being sent.
	if o.outlive == 0 || o.awaitDriver(caller) != nil || caller.Err() != nil {
		return caller, func() {}
	}
	limit := o.began.Add(o.outlive)
	ctx, stop := o.core.bounded(caller)
	expire := context.CancelFunc(func() {})
	if deadline, ok := caller.Deadline(); ok {
		ctx, expire = context.WithDeadline(ctx, latest(deadline, limit))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	f := &flight{ends: o.ends(), arguments: o.sameArguments(), cancel: cancel, landed: make(chan struct{})}
	timer := time.AfterFunc(time.Until(limit), func() {
		select {
		case <-caller.Done():
			if deadline, ok := ctx.Deadline(); !ok || time.Now().Before(deadline) {
				cancel(nil)
			}
		case <-ctx.Done():
		}
	})
	end := func() {
		timer.Stop()
		cancel(nil)
		expire()
		stop()
	}
	if !o.core.flights.launch(f) {
		return caller, end
	}
	o.flight = f
	return ctx, end
}

// cutShort words the result of a flight that the opposite call cancelled.
func (o *operation) cutShort(ctx context.Context, result wire.Result) wire.Result {
	if result.OK() || result.Delivery == policy.Delivery_ANSWERED || !errors.Is(context.Cause(ctx), errOpposed) {
		return result
	}
	return withMessage(result, policy.Code_ABORTED, "csiward: "+errOpposed.Error())
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func add[T comparable](lists map[string][]T, key string, item T) map[string][]T {
	if lists == nil {
		lists = map[string][]T{}
	}
	lists[key] = append(lists[key], item)
	return lists
}

func remove[T comparable](lists map[string][]T, key string, item T) {
	if rest := slices.DeleteFunc(lists[key], func(other T) bool { return other == item }); len(rest) > 0 {
		lists[key] = rest
	} else {
		delete(lists, key)
	}
}
