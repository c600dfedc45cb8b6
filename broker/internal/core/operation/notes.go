package operation

import (
	"cmp"
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/broker/internal/state/notes"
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
func (o *operation) decide(ctx context.Context, l *chain.Link, phase *facts.Phase) (d *policy.Decision, err error) {
	edits := o.edits
	if phase.Result != nil {
		edits = o.sent
	}
	at, messages := phase.At, phase.Messages(ctx, l)
	e := phase.Event(ctx, l, edits)
	wanted, _ := l.Wants(at, o.Request.AccessMode)
	if wanted.Has(policy.Fact_NOTES) {
		var commit journal.Commit
		if d, commit, err = o.decideOnNotes(ctx, l, at, e, messages, wanted.Has(policy.Fact_SHARED_NOTES)); !l.Observe {
			o.awaitNotes(commit)
		}
	} else {
		d, err = l.DecideOn(ctx, at, e, messages)
	}
	o.take.Saw(l.Name, wanted, e.Facts)
	for _, name := range d.GetCount() {
		o.traced.Step(trace.Step{Kind: trace.Counted, Policy: l.Name, Observed: l.Observe, Action: name})
	}
	return d, err
}

// decideOnNotes reads, decides and writes as one step. The other facts have been gathered, and
// the disk is awaited afterwards, so that only the decisions themselves go one at a time.
func (o *operation) decideOnNotes(ctx context.Context, l *chain.Link, at chain.Moment, e *policy.Event, messages call.Messages, totals bool) (*policy.Decision, journal.Commit, error) {
	limit := noteTurnTimeout
	if o.Method.Kind == policy.Kind_IDENTITY {
		limit = 0 // such calls never wait (G2)
	} else if l.Observe || o.Method.Teardown() {
		limit = shortNoteTurnTimeout
	}
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var d *policy.Decision
	provisional, commit, err := o.core.Notes.Decide(waiting, notes.Question{
		Owner: notes.Owner{Policy: l.Name, Observed: l.Observe}, Subject: o.noteSubject(), Method: o.Method, Totals: totals,
		Whole: l.Own && at == chain.Before && o.Method.Irreversible(),
		Decide: func(read *policy.Notes) (changes []*policy.NoteChange, err error) {
			e.Facts.Notes, e.NowMs = read, time.Now().UnixMilli()
			if d, err = l.DecideOn(ctx, at, e, messages); err != nil || ctx.Err() != nil {
				return nil, err // once ctx has ended, no part of the decision is carried out
			}
			return guard.Notes(o.Secrets, l.Grants, d.Notes), nil
		},
	})
	if o.noting.provisional = append(o.noting.provisional, provisional...); err != nil {
		return nil, commit, err
	}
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
	deleted := o.Method.Delete && result.OK()
	if deleted {
		o.awaitNotes(o.core.Notes.Deleted(o.noteSubject()))
	}
	if o.ordered && (deleted || o.noting.createdID != "") {
		o.core.Notes.AwaitShared(o.core.stopped, o.noteSubject())
	}
}
