package operation

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// maxAttempts and maxDelay end an operation however a policy loops.
	maxAttempts = 32
	maxDelay    = 10 * time.Minute

	// The retry budget, in tenths of a retry: it starts full, and gains one
	// retry for every ten calls and every second.
	budgetSize      = 100
	budgetPerRetry  = 10
	budgetPerCall   = 1
	budgetTenthTime = 100 * time.Millisecond
)

// budget keeps retries from multiplying an outage. The zero value is full.
type budget struct {
	mu       sync.Mutex
	spent    int64
	refilled time.Time
}

func (b *budget) count() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = max(b.spent-budgetPerCall, 0)
}

func (b *budget) take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	elapsed := time.Since(b.refilled).Truncate(budgetTenthTime)
	if b.spent -= int64(elapsed / budgetTenthTime); b.spent <= 0 {
		b.spent, b.refilled = 0, time.Now()
	} else {
		b.refilled = b.refilled.Add(elapsed)
	}
	if b.spent+budgetPerRetry > budgetSize {
		return false
	}
	b.spent += budgetPerRetry
	return true
}

// mayRetry says whether there will be another attempt, and plans it.
func (o *operation) mayRetry(ctx context.Context, v verdict) bool {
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
	if wanted && !o.core.budget.take() {
		return o.allowed(first, chain.Retry, limit("the driver's retry budget is used up"))
	}
	return wanted
}

func (o *operation) retryRefusal(ctx context.Context, delay time.Duration) *guard.Refusal {
	deadline, hasDeadline := ctx.Deadline()
	switch {
	case o.Method.Kind == policy.Kind_IDENTITY:
		return &guard.Refusal{Guarantee: "G2", Reason: "identity and capability calls never wait"}
	case o.attempt >= maxAttempts:
		return limit(fmt.Sprintf("an operation has at most %d attempts", maxAttempts))
	case hasDeadline && delay >= time.Until(deadline):
		return limit("the next attempt would start after the deadline")
	case o.undo == undoUnconfirmed:
		return &guard.Refusal{Guarantee: "G4", Reason: "the undo was not confirmed"}
	case o.Method.SetsUp():
		return guard.Retry(o.stateForHistory(), o.history)
	default:
		return nil
	}
}

func limit(reason string) *guard.Refusal {
	return &guard.Refusal{Guarantee: guard.Limit, Reason: reason}
}

func longestDelay(retries []decided) (delay time.Duration) {
	for _, d := range retries {
		delay = max(delay, capped(d.Retry.DelayMs, maxDelay))
	}
	return delay
}

// awaitRetry waits until the next attempt may start, if it still may.
func (o *operation) awaitRetry(ctx context.Context, retries []decided) (leave func(), ready bool) {
	o.traced.Enter(trace.BackingOff)
	if o.core.Sleep(ctx, longestDelay(retries)) != nil {
		return nil, false
	}
	leave, err := o.admit(ctx)
	if err != nil {
		return nil, false
	}
	// Meanwhile a bypass may have been switched on, or a call in doubt have left something.
	stands := func(d decided) bool { return !o.Chain.Bypassed(d.by, o.request.VolumeId) }
	if o.awaitDriver(ctx) != nil || !slices.ContainsFunc(retries, stands) || !o.allowed(retries[0].by, chain.Retry, o.retryRefusal(ctx, 0)) {
		leave()
		return nil, false
	}
	return leave, true
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
