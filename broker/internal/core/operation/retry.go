package operation

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/wire"
)

// mayRetry says whether there will be another attempt, and plans it.
func (o *operation) mayRetry(ctx context.Context, result wire.Result, v verdict) bool {
	if len(v.retry) == 0 || ctx.Err() != nil {
		return false
	}
	first := v.retry[0].by
	if !o.allowed(first, chain.Retry, o.retryRefusal(ctx, longestDelay(v.retry))) {
		return false
	}
	wanted := false
	for _, d := range v.retry {
		// A retry that exists for its edits is pointless without them.
		edit, each := d.Retry.Edit, d.Retry.SendEach
		edited, fanned := o.planEdits(d.by, edit), o.planSendEach(d.by, each)
		wanted = wanted || edited || fanned || edit.SizeVT() == 0 && each == nil
	}
	if !wanted || !o.allowed(first, chain.Retry, guard.RetryBudget(o.core.budget.Take())) {
		return false
	}
	if o.Method.Node && o.sent.SizeVT() == 0 && o.edits.SizeVT() > 0 {
		o.unedited = o.describeError(result)
	}
	return true
}

func (o *operation) retryRefusal(ctx context.Context, delay time.Duration) *guard.Refusal {
	done := guard.Attempts{Count: o.attempt, History: o.history, UndoUnconfirmed: o.undo == undoUnconfirmed}
	done.Deadline, _ = ctx.Deadline()
	if o.Method.SetsUp() {
		return guard.Retry(o.known.StateForHistory(), done, delay)
	}
	return guard.Retry(o.known.Recorded(), done, delay)
}

func longestDelay(retries []decided) (delay time.Duration) {
	for _, d := range retries {
		delay = max(delay, guard.RetryDelay(d.Retry))
	}
	return delay
}

// awaitRetry waits until the next attempt may start, if it still may.
func (o *operation) awaitRetry(ctx context.Context, retries []decided) (leave func(), ready bool) {
	var askers []*chain.Link
	for _, d := range retries {
		askers = append(askers, d.by)
	}
	stillWanted := o.anyEnforces(askers)
	ctx, done := o.core.holds.while(ctx, stillWanted)
	defer done()
	o.traced.Enter(trace.BackingOff)
	if o.core.Sleep(ctx, longestDelay(retries)) != nil {
		return nil, false
	}
	leave, err := o.admitAgain(ctx)
	if err != nil {
		return nil, false
	}
	// Meanwhile a call in doubt may have left something.
	if o.awaitDriver(ctx) != nil || !stillWanted() || !o.allowed(retries[0].by, chain.Retry, o.retryRefusal(ctx, 0)) {
		leave()
		return nil, false
	}
	return leave, true
}

// admitAgain is admit for a retry, which is given up if the limits change meanwhile.
func (o *operation) admitAgain(ctx context.Context) (leave func(), err error) {
	if len(o.queues) > 0 {
		var done func()
		ctx, done = o.whileChainStands(ctx)
		defer done()
	}
	ctx, done := o.whileSuspected(ctx)
	defer done()
	return o.admit(ctx)
}
