package operation

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/csi/wire"
)

// startTape begins to record a call that has its turn. A read is recorded only if a policy is asked about it.
func (o *operation) startTape(ctx context.Context) {
	if o.core.Tape == nil || o.volume() == "" || !o.Method.Changes() && len(o.links) == 0 {
		return
	}
	began := time.Now()
	if o.relayed != nil {
		began = o.relayed.began // its first attempt came before the operation
	}
	o.take = tape.Start(ctx, began, &o.known, o.traced)
	o.traced, o.known.Mounts = o.take, o.take
	o.take.Bypassed(o.Chain.BypassedFor(o.Request.VolumeId), o.links)
	if o.Method.Changes() && o.suspicion.Any() {
		o.take.Suspected(o.suspicion.Count())
	}
}

func (o *operation) endTape(result wire.Result) {
	if o.take != nil {
		o.take.Finish(o.core.Tape, o.volume(), result, o.scrub(result.Status.Message()))
	}
}
