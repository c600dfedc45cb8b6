package operation

import (
	"context"
	"fmt"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// restagePlan is a policy's wish to have the stage repeated.
type restagePlan struct {
	by *chain.Link
	// required is set if the policy rejects the publish otherwise.
	required bool
}

// mayRestage asks the guard. dead says whether a mount answers ENOTCONN or ESTALE.
func (o *operation) mayRestage(dead func(mounts.PathState) bool) *guard.Refusal {
	return guard.Restage(o.Method, o.stageState(dead))
}

func (o *operation) stageState(dead func(mounts.PathState) bool) guard.Stage {
	key := o.stageKey()
	stage := guard.Stage{Path: o.known.Look(key.Location), Publish: o.Request, InDoubt: o.known.InDoubt(o.core.Book.Get(key))}
	stage.Dead = stage.Path.Mounted && dead(stage.Path)
	// The guard refuses a live stage whatever else holds, so its request is not decoded for each publish.
	if !stage.Path.Mounted || stage.Dead {
		// The operation keeps the request that the guard saw, since a reload may drop it at any time.
		if held := o.heldStage(); held.call != nil {
			o.stageToRepeat, stage.Held, stage.Published = held, held.call.Request, o.known.InUse(key.Location, dead)
			stage.Deaths, stage.Now = o.core.Deaths.Of(key.Volume), o.core.Now()
		}
	}
	return stage
}

func (o *operation) probeForDeath(ctx context.Context, l *chain.Link) func(mounts.PathState) bool {
	return func(p mounts.PathState) bool { return o.probe(ctx, p, guard.ProbeLimit(l.ProbeMs)).Dead() }
}

// stageFact describes the publish's stage. Before the call it says whether a
// restage would be allowed, and afterwards what became of that.
func (f *facts) stageFact(l *chain.Link, probe bool) *policy.Stage {
	o := f.o
	record := o.core.Book.Get(o.stageKey())
	if !record.Exists() {
		return nil
	}
	fact := &policy.Stage{LeftMount: record.LeftMount}
	if f.result == nil && o.Method.Name == policy.NodePublishVolume {
		// The stage's own probe is shared with its fact, so that a sound stage is touched once.
		refusal := o.mayRestage(func(p mounts.PathState) bool {
			return probe && f.answer(&f.staging, l).Dead() && o.probeForDeath(f.ctx, l)(p)
		})
		if fact.RestageAllowed = refusal == nil; refusal != nil {
			fact.RestageProblem = refusal.Reason()
		}
		if probe || o.restageProblem == "" { // without a probe, a dead stage passes for a live one
			o.restageProblem = fact.RestageProblem
		}
	} else {
		fact.RestageProblem = o.restageProblem
	}
	return fact
}

// planRestage takes the stage's turn, and reports whether the publish may go on.
func (o *operation) planRestage(ctx context.Context, l *chain.Link, d *policy.Decision) bool {
	refusal := o.mayRestage(o.probeForDeath(ctx, l))
	if refusal == nil {
		o.traced.Enter(trace.AwaitingTurn)
		refusal = guard.RestageTurn(o.turn.Widen(ctx, stageClaims(o.Request)))
	}
	if !o.allowed(l, chain.Restage, refusal) {
		o.restageProblem = refusal.Reason()
		return false
	}
	o.restager = restagePlan{by: l, required: o.restager.required || d.Reject != nil}
	return true
}

// restage repeats the stage. If that fails the publish is still sent, since the
// driver may repair the stage there, unless the policy rejects it.
func (o *operation) restage(ctx context.Context) (result wire.Result, failed bool) {
	o.restageProblem = o.scrub(o.sendStageAgain(ctx))
	if o.restageProblem == "" || !o.restager.required {
		return result, false
	}
	text := fmt.Sprintf("policy %q: the stage's mount is gone or dead, and %s", o.restager.by.Name, o.restageProblem)
	return ownError(policy.Code_UNAVAILABLE, text), true
}

// sendStageAgain says what went wrong.
func (o *operation) sendStageAgain(ctx context.Context) (problem string) {
	l, location := o.restager.by, o.stageKey().Location
	dead := o.probeForDeath(ctx, l)
	if p := o.known.Look(location); p.Mounted && !dead(p) {
		return "" // another call has seen to it
	}
	if refusal := o.mayRestage(dead); !o.allowed(l, chain.Restage, refusal) {
		return refusal.Reason()
	}
	problem, _ = o.repeatStage(ctx, dead)
	return problem
}

// asStage returns the publish's stage as an operation of its own, with no policies.
func (o *operation) asStage() *operation {
	held := o.stageToRepeat
	stage := o.core.newOperation(o.Setup, held.call)
	stage.traced, stage.purpose, stage.edits = o.traced, "restage", held.edits
	return stage
}

// repeatStage needs the stage's turn and the guard's consent. It says what went wrong.
func (o *operation) repeatStage(ctx context.Context, dead func(mounts.PathState) bool) (problem string, _ policy.Delivery) {
	stage, location := o.asStage(), o.stageKey().Location
	o.core.Mounts.StopProbes(location) // the driver must be able to unmount a dead one
	result := stage.conclude(ctx, stage.try(ctx), verdict{})
	switch p := o.known.Look(location); {
	case !result.OK():
		problem = "repeating it failed with " + stage.describeError(result)
	case !p.Mounted:
		problem = "the driver answered OK to repeating it but mounted nothing"
	case dead(p):
		problem = "the driver answered OK to repeating it but kept the dead mount"
	}
	return problem, result.Delivery
}
