package operation

import (
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// diskBudget is how long an attempt waits for the disk in all, and how long an undo does (G11).
	diskBudget = 1500 * time.Millisecond
	// briefWait is for a write whose loss only makes the broker more careful, such as a teardown's.
	briefWait = 500 * time.Millisecond
)

// await waits for a commit, out of that budget.
func (o *operation) await(commit journal.Commit) error { return o.awaitAtMost(diskBudget, commit) }

// awaitBriefly returns no error, since the journal reports its own failures.
func (o *operation) awaitBriefly(commit journal.Commit) { _ = o.awaitAtMost(briefWait, commit) }

func (o *operation) awaitAtMost(limit time.Duration, commit journal.Commit) error {
	if commit == (journal.Commit{}) {
		return nil
	}
	began := time.Now()
	err := commit.Wait(min(limit, diskBudget-o.waitedForDisk))
	o.waitedForDisk += time.Since(began)
	return err
}

// afterLease holds the OK of a stage or a publish while a first intent for it may be on
// disk. After a crash the live mount would pass for a leftover, and be undone (G4).
// That goes for every OK, whether the driver, a policy or a joined call gave it.
func (o *operation) afterLease(ctx context.Context, result wire.Result) wire.Result {
	if !result.OK() || !o.Method.SetsUp() || !o.Method.Node {
		return result
	}
	left := o.core.Book.LeaseLeft(o.known.Key)
	// An earlier run's lease, which the journal may hold unread, matters only where something can be undone.
	if left == 0 || o.core.chain.Load().OnlyObserves() && !o.core.Book.Loaded() {
		return result
	}
	reason := fmt.Sprintf("the success cannot be stored yet, so the OK waits for that, or for the %s that are left of its intent's lease", left.Round(time.Second))
	o.enforced("withheld", "G10", reason)
	o.traced.Enter(trace.AwaitingLease)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(o.core.stopped, cancel)()
	if o.core.Book.AwaitLease(ctx, o.known.Key) != nil {
		return ownError(policy.Code_UNAVAILABLE, reason)
	}
	return result
}
