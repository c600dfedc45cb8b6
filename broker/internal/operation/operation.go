package operation

import (
	"context"
	"path/filepath"
	"time"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/queue"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/turn"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// operation is one call with all its attempts. One goroutine runs it.
type operation struct {
	core *Core
	Setup
	*call.Call
	// request is the call's, and for a teardown also what its record adds.
	request *policy.Request
	// key is the zero one for a call that the journal does not track.
	key       journal.Key
	arguments string
	began     time.Time
	traced    trace.Operation
	// purpose names its RPCs in the trace.
	purpose string

	links []*chain.Link
	// ordered is set while G2 and G3 apply.
	ordered bool
	turn    *turn.Turn
	flight  *flight

	plan
	progress
}

// plan is what the policies have asked for and the guards have allowed.
type plan struct {
	edits *policy.Edits
	// editor is the last policy that asked for a readonly or flag edit.
	editor   string
	sendEach *policy.SendEach
	queues   []queue.Need
	priority int
	outlive  time.Duration
	// undoer and restager name the policies that want a repair first.
	undoer, restager string
}

// progress is what has happened so far.
type progress struct {
	attempt int
	// history is that of the latest attempt; sent are its edits.
	history policy.History
	sent    *policy.Edits
	// regaining is set while a call is sent again with the pins that the mount shows.
	regaining bool
	// instance took the latest RPC.
	instance wire.InstanceID
	nodes    []*policy.NodeOutcome
	// doubted is set if a call was in doubt when the policies were first asked.
	doubted bool
	// unjournaled is set once an intent could not be written.
	unjournaled bool
	// unstored is set while memory holds a change of the record that must be stored.
	unstored bool
	undo     undoState
	// undoFailure says why an undo is unconfirmed.
	undoFailure string
}

func (c *Core) newOperation(setup Setup, decoded *call.Call) *operation {
	o := &operation{core: c, Setup: setup, Call: decoded, request: decoded.Request, began: time.Now(), purpose: "attempt"}
	r := decoded.Request
	switch decoded.Method.Subject {
	case method.Stage:
		o.key = journal.Key{Subject: method.Stage, Volume: r.VolumeId, Place: filepath.Clean(r.StagingPath)}
	case method.Publish:
		o.key = journal.Key{Subject: method.Publish, Volume: r.VolumeId, Place: filepath.Clean(r.TargetPath)}
	case method.Attach:
		o.key = journal.Key{Subject: method.Attach, Volume: r.VolumeId, Place: r.NodeId}
	}
	if decoded.Method.Teardown() {
		o.request = withRecord(r, c.Book.Get(o.key))
	}
	return o
}

// serve wraps run in all that must happen however it ends.
func (o *operation) serve(ctx context.Context) (result wire.Result) {
	o.core.sweepIfDue()
	o.traced = o.core.Observer.Begin(o.subject())
	o.links = o.Chain.Select(o.Method, o.request)
	o.ordered = o.Chain.Enforcing(o.request.VolumeId)
	returned := false
	defer func() {
		if !returned {
			result = ownError(policy.Code_UNAVAILABLE, "the operation ended in a panic")
		}
		o.core.flights.land(o, result)
		if o.turn != nil {
			o.turn.End()
		}
		o.traced.End(result.Code(), o.scrub(result.Status.Message()))
	}()
	result, returned = o.run(ctx), true
	return result
}

// run is the whole story of an operation.
func (o *operation) run(ctx context.Context) wire.Result {
	if result, joined := o.join(ctx); joined {
		return result
	}
	if err := o.takeTurn(ctx); err != nil {
		return unsent(err)
	}
	if result, ended := o.before(ctx); ended {
		return o.honest(result)
	}
	leave, err := o.admit(ctx)
	if err != nil {
		return unsent(err)
	}
	defer func() { leave() }()
	ctx, cancel := o.outliveCaller(ctx)
	defer cancel()
	if result, failed := o.repair(ctx); failed {
		return result
	}
	for {
		result := o.try(ctx)
		verdict := o.after(ctx, result)
		o.undoIfAsked(ctx, verdict)
		leave()
		leave = func() {}
		if !o.mayRetry(ctx, verdict) {
			return o.conclude(ctx, result, verdict)
		}
		next, ready := o.awaitRetry(ctx, verdict.retry)
		if !ready {
			return o.conclude(ctx, result, verdict)
		}
		leave = next
	}
}

func (o *operation) subject() trace.Call {
	r := o.request
	c := trace.Call{
		Method: o.Method.Name, Volume: r.VolumeId, Node: r.NodeId, StagingPath: r.StagingPath, Target: r.TargetPath,
		PodUID:       call.PodUID(r.VolumeContext, r.TargetPath),
		PodNamespace: r.VolumeContext["csi.storage.k8s.io/pod.namespace"], PodName: r.VolumeContext["csi.storage.k8s.io/pod.name"],
	}
	if o.Method.Name == policy.CreateVolume {
		c.Volume = r.Name
		c.ClaimNamespace, c.ClaimName = r.Parameters["csi.storage.k8s.io/pvc/namespace"], r.Parameters["csi.storage.k8s.io/pvc/name"]
	}
	return c
}

// sameArguments identifies the request without its secrets.
func (o *operation) sameArguments() string {
	if o.arguments == "" {
		o.arguments = o.Arguments()
	}
	return o.arguments
}

// withRecord fills in what a teardown request lacks.
func withRecord(r *policy.Request, record journal.Record) *policy.Request {
	if !record.Exists() {
		return r
	}
	r = r.CloneVT()
	r.AccessMode, r.AccessType, r.FsType, r.VolumeContext = record.AccessMode, record.AccessType, record.FsType, record.VolumeContext
	if r.StagingPath == "" {
		r.StagingPath = record.StagingPath
	}
	return r
}
