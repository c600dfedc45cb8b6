package operation

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/journal"
	"github.com/csiward/csiward/broker/internal/core/notes"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// noteWriteTimeout is how long one operation waits, in all, for its notes to reach the disk.
	noteWriteTimeout = 500 * time.Millisecond
	// A decision waits for the policy's other decisions on the same notes. The
	// short limit is for the calls that no broken policy may stop (G9).
	noteTurnTimeout      = time.Minute
	shortNoteTurnTimeout = time.Second
)

// noting is what an operation has done with notes.
type noting struct {
	// createdID is from the driver's OK to a create.
	createdID string
	// provisional changes are taken back unless an attempt reaches the driver.
	provisional []notes.Change
	waited      time.Duration
}

func (o *operation) noteSubject() notes.Subject {
	subject := notes.SubjectOf(o.Method.Name, o.Request)
	subject.ID = cmp.Or(subject.ID, o.noting.createdID)
	return subject
}

// decide asks a policy, and keeps what its decision notes and counts. That is
// done for a policy that observes too, so that it predicts what it would enforce.
func (o *operation) decide(ctx context.Context, l *chain.Link, at chain.Moment, e *policy.Event) (d *policy.Decision, err error) {
	if wanted, _ := l.Wants(at, o.Request.AccessMode); wanted.Has(policy.Fact_NOTES) {
		var commit journal.Commit
		if d, commit, err = o.decideOnNotes(ctx, l, at, e, wanted.Has(policy.Fact_SHARED_NOTES)); !l.Observe {
			o.awaitNotes(commit)
		}
	} else {
		d, err = l.Decide(ctx, at, e)
	}
	o.tapeEvent(l.Name, e)
	for _, name := range d.GetCount() {
		o.traced.Step(trace.Step{Kind: trace.Counted, Policy: l.Name, Observed: l.Observe, Action: name})
	}
	return d, err
}

// decideOnNotes reads, decides and writes under the notes' lock. The other
// facts have been gathered, and the disk is awaited afterwards, so that only
// the decisions themselves go one at a time.
func (o *operation) decideOnNotes(ctx context.Context, l *chain.Link, at chain.Moment, e *policy.Event, shared bool) (*policy.Decision, journal.Commit, error) {
	store, owner, subject := o.core.Notes, notes.Owner{Policy: l.Name, Observed: l.Observe}, o.noteSubject()
	limit := noteTurnTimeout
	if o.Method.Kind == policy.Kind_IDENTITY {
		limit = 0 // such calls never wait (G2)
	} else if l.Observe || o.Method.Teardown() {
		limit = shortNoteTurnTimeout
	}
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	unlock, err := store.Lock(waiting, owner, subject, shared)
	if err != nil {
		return nil, journal.Commit{}, fmt.Errorf("its other decisions on the same notes did not end within %s: %w", limit, err)
	}
	defer unlock()
	e.Facts.Notes, e.NowMs = store.Read(owner, subject, shared), time.Now().UnixMilli()
	d, err := l.Decide(ctx, at, e)
	if err != nil || len(d.Notes) == 0 || ctx.Err() != nil {
		return d, journal.Commit{}, err // once ctx has ended, no part of the decision is carried out
	}
	provisional, commit, err := store.Apply(owner, subject, guard.Notes(o.Secrets, l.Grants, d.Notes))
	if err != nil {
		return nil, commit, fmt.Errorf("malformed decision: %w", err)
	}
	o.noting.provisional = append(o.noting.provisional, provisional...)
	return d, commit, nil
}

// awaitNotes lets a note reach a sound disk before the driver or the caller
// hears of the call. On a sick disk the note holds in memory, and the call goes on (G11).
func (o *operation) awaitNotes(commit journal.Commit) {
	if left := noteWriteTimeout - o.noting.waited; left > 0 && commit != (journal.Commit{}) && o.Method.Kind != policy.Kind_IDENTITY {
		began := time.Now()
		_ = o.awaitAtMost(left, commit) // the journal reports its own failures
		o.noting.waited += time.Since(began)
	}
}

// noteAttempt follows an attempt's outcome before any policy hears of it. It
// runs under bypass too, so that notes stay with their volumes.
func (o *operation) noteAttempt(result wire.Result) {
	if result.Delivery != policy.Delivery_UNSENT {
		o.noting.provisional = nil
	}
	if !result.OK() || o.Request.Name == "" {
		return
	}
	if o.noting.createdID = call.CreatedID(o.Method, result.Body); o.noting.createdID != "" {
		o.awaitNotes(o.core.Notes.Created(o.noteSubject()))
	}
}

// endNotes follows the operation's result.
func (o *operation) endNotes(result wire.Result) {
	if len(o.noting.provisional) > 0 {
		o.awaitNotes(o.core.Notes.TakeBack(o.noting.provisional))
	}
	if o.Method.Delete && result.OK() {
		o.awaitNotes(o.core.Notes.Deleted(o.noteSubject()))
	}
}
