package operation

import (
	"context"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// secretsMark is how many bytes of the secrets' keyed hash the tape keeps.
const secretsMark = 8

// startTape begins to record a call that has its turn. A read is recorded only if a policy is asked about it.
func (o *operation) startTape(ctx context.Context) {
	if o.core.Tape == nil || o.volume() == "" || !o.Method.Changes() && len(o.links) == 0 {
		return
	}
	secrets := o.known.SecretsDigest()
	c := &tape.Call{Began: time.Now(), Secrets: secrets[:min(len(secrets), secretsMark)], Bypassed: o.Chain.BypassedFor(o.Request.VolumeId)}
	bypassed := len(c.Bypassed)
	c.Bypassed = slices.DeleteFunc(c.Bypassed, func(name string) bool {
		return slices.ContainsFunc(o.links, func(l *chain.Link) bool { return l.Name == name })
	})
	c.BypassAll = len(c.Bypassed) < bypassed
	if deadline, ok := ctx.Deadline(); ok {
		c.Deadline = max(deadline.Sub(c.Began), time.Millisecond)
	}
	if o.Method.Subject != "" {
		c.Past = o.tapePast(secrets)
	}
	if o.Method.Changes() && o.suspicion.Any() {
		switch count := o.suspicion.Count(); {
		case !count.LetGo.IsZero():
			c.Past.HeldCalls, c.Past.HeldFor = max(count.Calls, 1), time.Hour
		case count.Calls > 0:
			c.Past.HeldCalls, c.Past.HeldFor = count.Calls, c.Began.Sub(count.Since)
		}
	}
	o.take = tape.Start(o.Call, c, o.traced, o.known.Mounts)
	o.traced, o.known.Mounts = o.take, o.take
}

func (o *operation) tapePast(secrets string) tape.Past {
	r := o.known.Record()
	past := tape.Past{Succeeded: r.Success.At, Pins: r.Pins, AttachedAs: r.AttachedAs, Attempted: r.Intent.First, InDoubt: o.known.InDoubt(r)}
	if o.Method.Node {
		past.OldRecord = oldRecord(r)
	}
	if o.Method.Subject == method.Publish {
		stage := o.core.Book.Get(o.stageKey())
		past.Staged, past.OldStage = o.Request.StagingPath == "" || !stage.Success.IsZero(), oldRecord(stage)
	}
	switch setUp := o.Request; {
	case o.Method.Teardown() && r.Exists():
		past.SetUp, _ = (&policy.Request{ // it never fails
			AccessMode: setUp.AccessMode, AccessType: setUp.AccessType, FsType: setUp.FsType, VolumeContext: setUp.VolumeContext, StagingPath: setUp.StagingPath,
		}).MarshalVT()
	case !r.Success.IsZero():
		past.ArgumentsChanged, past.SecretsChanged = r.Success.Arguments != o.Arguments(), r.Success.Secrets != secrets
	}
	return past
}

func oldRecord(r journal.Record) string {
	switch {
	case !r.Exists() || !r.Success.IsZero():
		return ""
	case r.LeftMount:
		return "mounted"
	default:
		return "empty"
	}
}

// tapeSent adds the messages of the RPC that has just been traced.
func (o *operation) tapeSent(ctx context.Context, request []byte, result wire.Result) {
	if o.take != nil {
		o.take.Sent(request, result, o.Secrets, ctx.Err() != nil)
	}
}

func (o *operation) tapeEvent(policyName string, e *policy.Event) {
	if o.take == nil {
		return
	}
	o.take.Saw(policyName, e)
	at := chain.Before
	if e.GetOutcome().GetCode() != policy.Code_OK {
		at = chain.AfterFailure
	} else if e.GetOutcome() != nil {
		at = chain.AfterSuccess
	}
	for _, l := range o.links {
		if wanted, _ := l.Wants(at, o.Request.AccessMode); l.Name == policyName && wanted.Has(policy.Fact_DEATHS) {
			o.take.SawDeaths(e.GetFacts().GetDeaths())
		}
	}
}

func (o *operation) endTape(result wire.Result) {
	if o.take != nil {
		o.take.Finish(o.core.Tape, o.volume(), tape.Ending{
			Result: result, Message: o.scrub(result.Status.Message()), Succeeded: o.Method.Subject != "" && !o.known.Record().Success.IsZero(),
			Instances: o.core.Instances,
		})
	}
}
