package operation

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"sync"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// heldStages keeps the requests of successful stages for a restage. They hold
// secrets, so they stay in memory.
type heldStages struct {
	mu   sync.Mutex
	held map[journal.Key]heldStage
}

type heldStage struct {
	call  *call.Call
	edits *policy.Edits
}

func (h *heldStages) get(key journal.Key) heldStage {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.held[key]
}

func (h *heldStages) drop(key journal.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.held, key)
}

// holdStage keeps this stage's request, but only if some policy could use it.
func (o *operation) holdStage() {
	h := &o.core.stages
	if !o.Chain.Reads(method.Find(policy.NodePublishVolume), policy.Fact_MOUNTS) {
		h.drop(o.key)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held == nil {
		h.held = map[journal.Key]heldStage{}
	}
	h.held[o.key] = heldStage{o.Call, o.sent}
}

func (o *operation) stageKey() journal.Key {
	return journal.Key{Subject: method.Stage, Volume: o.request.VolumeId, Place: filepath.Clean(o.request.StagingPath)}
}

func (o *operation) mayRestage() *guard.Refusal {
	key := o.stageKey()
	held := o.core.stages.get(key).call
	stage := guard.Stage{Place: o.look(key.Place), InDoubt: o.core.inDoubt(o.core.Book.Get(key)), Held: held != nil}
	if stage.Held && !stage.Place.Mounted {
		stage.SameContext = maps.Equal(held.Request.PublishContext, o.request.PublishContext)
		stage.Published = o.published(key.Place, stage.Place)
	}
	return guard.Restage(o.Method, stage)
}

// planRestage takes the stage's turn, and reports whether the publish may go on.
func (o *operation) planRestage(ctx context.Context, l *chain.Link) bool {
	if !o.allowed(l, chain.Restage, o.mayRestage()) {
		return false
	}
	o.traced.Enter(trace.AwaitingTurn)
	if err := o.turn.Widen(ctx, stageClaims(o.request)); err != nil {
		return o.allowed(l, chain.Restage, &guard.Refusal{Guarantee: "G2", Reason: "the stage's turn could not be had: " + err.Error()})
	}
	o.restager = l.Name
	return true
}

// restage sends the stage again, as an operation of its own with no policies.
func (o *operation) restage(ctx context.Context) (result wire.Result, failed bool) {
	key, fail := o.stageKey(), func(why string) (wire.Result, bool) {
		return ownError(policy.Code_UNAVAILABLE, fmt.Sprintf("policy %q: the stage's mount is gone, and %s", o.restager, why)), true
	}
	if o.look(key.Place).Mounted {
		return result, false // another call has seen to it
	}
	if refusal := o.mayRestage(); refusal != nil {
		o.refused(o.restager, chain.Restage, refusal)
		return fail("it cannot be repeated: " + refusal.Reason)
	}
	held := o.core.stages.get(key)
	stage := o.core.newOperation(o.Setup, held.call)
	stage.traced, stage.purpose, stage.edits = o.traced, "restage", held.edits
	if result = stage.conclude(ctx, stage.try(ctx), verdict{}); !result.OK() {
		return fail("repeating it failed with " + stage.describeError(result))
	}
	if !o.look(key.Place).Mounted {
		return fail("the driver answered OK to repeating it but mounted nothing")
	}
	return wire.Result{}, false
}
