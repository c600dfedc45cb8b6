package operation

import (
	"cmp"
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/flight"
	"github.com/csiward/csiward/broker/internal/core/queue"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/core/turn"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// operation is one call with all its attempts. One goroutine runs it.
type operation struct {
	core *Core
	Setup
	*call.Call
	known evidence.Call
	reporter
	began time.Time
	// purpose names its RPCs in the trace.
	purpose string

	links []*chain.Link
	// ordered is set while G2 and G3 apply.
	ordered bool
	turn    *turn.Turn
	flight  *flight.Flight
	// callerGone is set with flight.
	callerGone <-chan struct{}
	// adopted has the setups of later reloads whose policies the call took on.
	adopted []*usedSetup

	plan
	progress
	noting noting
	digest lazy[string]
}

// plan is what the policies have asked for and the guards have allowed.
type plan struct {
	edits *policy.Edits
	// editor is the last policy that asked for a readonly or flag edit.
	editor string
	// verifier checks the publish for the first policy that made it read-only, and does not check that itself.
	verifier *chain.Link
	sendEach *policy.SendEach
	queues   []queue.Need
	priority int
	delay    time.Duration
	outlive  time.Duration
	// outlivers are the policies that asked for outlive.
	outlivers []*chain.Link
	// undoer wants an undo first, and suspecter a wait on suspicion.
	undoer, suspecter decided
	restager          restagePlan
	devices           []deviceWait
	listing           listingPlan
}

// progress is what has happened so far.
type progress struct {
	attempt int
	// history is that of the latest attempt; sent are its edits.
	history policy.History
	sent    *policy.Edits
	// overMount is set if something was mounted at the path before the latest attempt.
	overMount bool
	// regaining is set while a call is sent again with the pins that the mount shows.
	regaining bool
	// pinUnknown is set once the driver has answered NOT_FOUND to an attach under the pinned node ID.
	pinUnknown bool
	// instance took the latest RPC.
	instance wire.InstanceID
	nodes    []*policy.NodeOutcome
	// doubted is set if a call was in doubt when the policies were first asked.
	doubted bool
	// unseen is set from when an attempt is journaled until what it left is.
	unseen bool
	// marked is set if a look has found what the latest attempt left.
	marked bool
	// suspected is set once the call counts for G13.
	suspected bool
	// awaitedSince is when the call began to wait for a mount on suspicion.
	awaitedSince time.Time
	// undoDropped is set once G13 has dropped an undo of the call's.
	undoDropped bool
	// unedited is the driver's error to the call as the caller sent it, if a retry has added edits since.
	unedited string
	// unjournaled is set once an intent or an undo could not be written.
	unjournaled bool
	// waitedForDisk is the time that the latest attempt or undo has waited.
	waitedForDisk time.Duration
	undo          undoState
	// undoFailure says why an undo is unconfirmed.
	undoFailure string
	// stageToRepeat is the one that the guard of a restage was last asked about.
	stageToRepeat heldStage
	// restageProblem says why the stage was not repeated, or how that failed.
	restageProblem string
	// refreshed is set once the mount table was read anew after an attempt.
	refreshed bool
	// judgedUnmounted is set if the policies saw the latest OK with nothing mounted.
	judgedUnmounted bool
	// predictions finish the work of observing policies once the operation has ended.
	predictions []func()
	creation    creation
}

func (c *Core) newOperation(setup Setup, decoded *call.Call) *operation {
	o := &operation{core: c, Setup: setup, Call: decoded, known: c.evidence(setup).For(decoded), began: time.Now(), purpose: "attempt"}
	if o.secrets = decoded.Secrets; o.Method.Teardown() {
		o.Request = withRecord(o.Request, o.known.Record())
	}
	return o
}

// serve wraps run in all that must happen however it ends.
func (o *operation) serve(ctx context.Context) (result wire.Result) {
	o.core.sweepIfDue()
	o.traced = o.core.Observer.Begin(traceCall(o.Method, o.Request))
	o.links = o.Chain.Select(o.Method, o.Request)
	o.ordered = o.Chain.Enforcing(o.Request.VolumeId)
	o.known.Caller, o.known.NewCaller = ctx.Done(), o.core.arrivals.next()
	defer o.occupyTarget()()
	returned := false
	defer func() {
		if !returned {
			result = ownError(policy.Code_UNAVAILABLE, "the operation ended in a panic")
		}
		if o.endNotes(result); result.OK() {
			o.endSuspicion()
		}
		heard := o.endFlight(result) || ctx.Err() == nil
		if o.keepListing(result, heard); o.Method.Creates != "" {
			o.recordCreateEnd(result, heard)
		}
		message := o.scrub(result.Status.Message())
		o.endTape(result, message)
		if o.turn != nil {
			o.turn.End()
		}
		for _, setup := range o.adopted {
			o.core.leave(setup)
		}
		if withheld := o.afterLease(ctx, result); withheld.Code() != result.Code() {
			result, message = withheld, withheld.Status.Message()
		}
		o.traced.End(result.Code(), message)
		o.startPredictions()
	}()
	result, returned = o.run(ctx), true
	return result
}

// run takes an operation through all its steps.
func (o *operation) run(ctx context.Context) wire.Result {
	if result, joined := o.join(ctx); joined {
		return result
	}
	if err := o.takeTurn(ctx); err != nil {
		return unsent(err)
	}
	o.startTape(ctx)
	leave, result, ended := o.prepare(ctx)
	if ended {
		return result
	}
	defer func() { leave() }()
	if result, found := o.keptListing(); found {
		return result
	}
	ctx, cancel := o.outliveCaller(ctx)
	defer cancel()
	if result, failed := o.repair(ctx); failed {
		return result
	}
	for {
		result := o.try(ctx)
		verdict := o.after(ctx, result)
		o.noteSeen()
		o.undoIfAsked(ctx, verdict)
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

func traceCall(m *method.Method, r *policy.Request) trace.Call {
	c := trace.Call{
		Method: m.Name, Volume: r.VolumeId, Node: r.NodeId, StagingPath: r.StagingPath, Target: r.TargetPath,
		PodUID:       call.PodUID(r.VolumeContext, r.TargetPath),
		PodNamespace: r.VolumeContext["csi.storage.k8s.io/pod.namespace"], PodName: r.VolumeContext["csi.storage.k8s.io/pod.name"],
	}
	if m.Name != policy.CreateVolume && m.Kind != policy.Kind_LIST {
		c.Snapshot = cmp.Or(r.SnapshotId, r.Name)
	}
	if m.Name == policy.CreateVolume {
		c.Volume = r.Name
		c.ClaimNamespace, c.ClaimName = r.Parameters["csi.storage.k8s.io/pvc/namespace"], r.Parameters["csi.storage.k8s.io/pvc/name"]
	}
	return c
}

// volume is the volume's ID, or the name of one that is being created.
func (o *operation) volume() string {
	if o.Method.Name == policy.CreateVolume {
		return o.Request.Name
	}
	return o.Request.VolumeId
}

// withRecord fills in what a teardown request lacks.
func withRecord(r *policy.Request, record journal.Record) *policy.Request {
	if !record.Exists() {
		return r
	}
	r = r.CloneVT()
	r.AccessMode, r.AccessType, r.FsType, r.VolumeContext = record.AccessMode, record.AccessType, record.FsType, record.VolumeContext.Map()
	if r.StagingPath == "" {
		r.StagingPath = record.StagingPath
	}
	return r
}
