// Package operation runs each call to a driver. It is the only code that sends a driver anything because a policy asked.
//
// A call comes in at relay.go. One that needs an operation goes through run, whose steps have a file each:
//
//	turn      wait for conflicting calls
//	before    ask the policies, make the plan, wait in its queues
//	attempt   send the call
//	after     ask the policies about the outcome, and decide on a retry
//	undo      take back what a failed attempt left
//	conclude  make the result
//	record    write the journal
//
// lapse.go has what they need where a driver is adopted. A file whose name starts with for_ has what serves only the built-in that it names.
package operation

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/core/interrupt"
	"github.com/csiward/csiward/broker/internal/core/suspicion"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/turn"
	"github.com/csiward/csiward/plugins/policy"
)

// operation is one call with all its attempts. One goroutine runs it.
type operation struct {
	core *Core
	Setup
	*call.Call
	known   facts.Call
	subject interrupt.Subject
	reporter
	// restaging is set for a stage or an unstage that the broker sends for another call's sake.
	restaging bool
	// relayed is set if the first attempt was made before the operation began.
	relayed *relayed
	// awaited, if set, reports whether the call must be sent although the route has lapsed.
	awaited func() bool

	links []*chain.Link
	// ordered is set while G2 and G3 apply.
	ordered bool
	turn    *turn.Turn
	// adopted has the setups of later reloads whose policies the call took on.
	adopted []*usedSetup

	plan
	attempts
	undoing
	journaling
	outliving
	noting    noting
	suspicion suspicion.Call
	// predictions finish the work of observing policies once the operation has ended.
	predictions []func()
}

func (c *Core) newOperation(setup Setup, decoded *call.Call) *operation {
	o := &operation{core: c, Setup: setup, Call: decoded, reporter: reporter{secrets: decoded.Secrets}, known: facts.Call{
		Call: c.evidence(setup).For(decoded), Cluster: c.Cluster, Disks: c.Disks, Deaths: c.Deaths,
		Memory: memory{c}, Work: &c.work, HashKey: c.hashKey, Began: time.Now(),
	}}
	o.subject, o.suspicion = interrupt.SubjectOf(&o.known.Call), c.suspicions.For(&o.known.Call)
	if o.Method.Teardown() {
		o.Request = o.known.WithRecord(o.Request)
	}
	return o
}

// memory is the Core as a [facts.Memory]. Each method stands in the file of the built-in that it serves.
type memory struct{ core *Core }

// panicked is the result until there is another.
var panicked = ownError(policy.Code_UNAVAILABLE, "the operation ended in a panic")

// serve runs a decoded call as an operation, and returns what its caller hears. first is nil unless the call was relayed.
func (c *Core) serve(ctx context.Context, setup Setup, decoded *call.Call, first *relayed) (reply wire.Result) {
	c.sweepIfDue()
	o := c.newOperation(setup, decoded)
	o.known.LookUpPod(ctx, o.Chain)
	o.beginStretch(ctx)
	if o.relayed = first; first != nil {
		o.traced, o.known.Began = first.traced, first.began
	} else {
		o.traced = c.Observer.Begin(traceCall(o.Method, o.Request))
	}
	defer o.startPredictions()
	defer func() { o.traced.End(reply.Code(), o.scrub(reply.Status.Message())) }()
	reply = panicked
	o.links, o.ordered = o.Chain.SelectFor(o.Call), o.Chain.Enforcing(o.Request.VolumeId)
	o.known.Caller, o.known.NewCaller = ctx.Done(), c.awaitNewCaller()
	defer o.occupyPath()()
	reply = o.awaitLease(ctx, o.runAndRecord(ctx))
	o.notePromise(ctx, setup, reply)
	return reply
}

// runAndRecord has the result first. Nothing that records it can change it.
func (o *operation) runAndRecord(ctx context.Context) (result wire.Result) {
	result = panicked
	defer func() { o.finish(ctx, result) }()
	end := o.run(ctx)
	o.record(end)
	return end.Result
}

// run takes an operation through its steps, up to its result.
func (o *operation) run(ctx context.Context) ending {
	if result, joined := o.join(ctx); joined {
		return ending{Result: result}
	}
	if err := o.takeTurn(ctx); err != nil {
		return ending{Result: unsent(err)}
	}
	o.startTape(ctx)
	leave, early := o.prepareUnlessRelayed(ctx)
	if early != nil {
		return *early
	}
	defer func() { leave() }()
	if result, found := o.keptListing(); found {
		return ending{Result: result}
	}
	ctx = o.outliveCaller(ctx)
	if failed := o.repair(ctx); failed != nil {
		return *failed
	}
	for {
		result := o.try(ctx)
		verdict := o.after(ctx, result)
		o.undoIfAsked(ctx, verdict)
		o.recordPendingMount(result, verdict)
		leave()
		leave = func() {}
		if !o.mayRetry(ctx, result, verdict) {
			return o.conclude(ctx, result, verdict)
		}
		next, ready := o.awaitRetry(ctx, verdict.retry)
		if !ready {
			return o.conclude(ctx, result, verdict)
		}
		leave = next
	}
}

// finish gives the result to all else that keeps it, and then lets the next call in. It runs after a panic too.
func (o *operation) finish(ctx context.Context, result wire.Result) {
	if o.endNotes(result); result.OK() {
		o.suspicion.Succeeded()
	}
	heard := o.endFlight(result) || ctx.Err() == nil
	o.keepListing(result, heard)
	o.recordCreateEnd(result, heard)
	o.endTape(result)
	if o.turn != nil {
		o.turn.End()
	}
	for _, setup := range o.adopted {
		o.core.leave(setup)
	}
}

// volume is the volume's ID, or the name of one that is being created.
func (o *operation) volume() string {
	if o.Method.Name == policy.CreateVolume {
		return o.Request.Name
	}
	return o.Request.VolumeId
}

func (o *operation) stageKey() journal.Key { return evidence.KeyOf(method.Stage, o.Request) }
