// Package hold keeps one volume that fails or crashes the driver from harming the others.
package hold

import (
	"fmt"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/failure"
	"github.com/csiward/csiward/policies/internal/wayout"
)

// The keys of a volume's notes, beside [policy.HeldKey].
const (
	errorsKey = "errors"
	// sinceKey has the time from which deaths count, so that a release starts the count anew.
	sinceKey = "deathsSince"
	// waitKey has the method that is held for deaths and the length of its latest wait. It
	// outlasts the hold, for the trial, and is set anew at each refusal.
	waitKey = "wait"
	// versionKey has the version of the driver under which the hold began.
	versionKey = "version"
)

const (
	// memory is how long a count waits for the next failure. Callers repeat within 5 minutes.
	memory  = time.Hour
	maxHold = 365 * 24 * time.Hour
)

type hold struct {
	on             failure.Pattern
	after, crashes int
	period         time.Duration
}

// New returns the hold policy.
func New() policy.Policy { return &hold{} }

func (p *hold) Configure(s *policy.Setup) *policy.Manifest {
	p.on = failure.Read(s.Settings)
	p.after = s.Int("after", 3, "How many matching errors in a row hold a volume. Without codes or message, no error counts.")
	p.crashes = s.Int("crashes", 2, "How many deaths of the driver hold a call that ran alone.")
	p.period = s.Duration("for", time.Hour, "How long a volume is held for errors, and the longest wait between two trials after deaths.")
	if p.after < 1 {
		s.Problem("after", "would hold every volume; write 1 or more")
	}
	if p.crashes < 1 || p.crashes > 8 {
		s.Problem("crashes", "is out of range; write a number from 1 to 8, which is how many deaths the broker remembers")
	}
	if p.period < time.Second || p.period > maxHold {
		s.Problem("for", "is out of range; write a duration from 1s to 8760h")
	}
	changes := []policy.Kind{policy.Kind_CHANGE}
	m := &policy.Manifest{
		Name: "hold", Summary: "Holds a volume that keeps failing or crashes the driver, so that the others go on.",
		Hooks: []*policy.Hook{
			{Kinds: changes, Before: true, AfterFailure: true, Facts: []policy.Fact{policy.Fact_PAST, policy.Fact_NOTES, policy.Fact_DEATHS}},
			{Kinds: changes, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_NOTES}},
		},
	}
	if p.countsErrors() {
		m.Hooks[1].Facts = append(m.Hooks[1].Facts, policy.Fact_PAST)
	} else if s.Has("after") {
		m.Warnings = []string{"after has no effect without codes or message, so only deaths count"}
	}
	return m
}

func (p *hold) countsErrors() bool { return p.on.Codes != nil || p.on.Message != nil }

func (p *hold) Decide(e *policy.Event) *policy.Decision {
	switch o := e.GetOutcome(); {
	case e.GetFacts().GetPast().GetHistory() == policy.History_REPEAT:
		return nil // The mount or attachment may be in use, and its OK says nothing of a new one.
	case e.GetPhase() == policy.Phase_BEFORE:
		return p.before(e)
	case o.GetDelivery() == policy.Delivery_UNSENT, left(e, e.VolumeNote(policy.HeldKey)) > time.Millisecond:
		return nil // A call that has waited for its trial can end in the hold's last millisecond.
	case o.GetCode() == policy.Code_OK:
		return afterSuccess(e)
	}
	d, held := p.afterLoss(e)
	if !held && failure.StartsPod(e.GetMethod()) {
		d = p.countError(e, d)
	}
	if d.GetReason() != "" {
		d.Hint = d.GetReason()
	}
	return d
}

func (p *hold) before(e *policy.Event) *policy.Decision {
	held, wait := e.VolumeNote(policy.HeldKey), e.VolumeNote(waitKey)
	switch now := version(e); {
	case (held != nil || wait != nil) && now != "" && now != e.VolumeNote(versionKey).GetText():
		return forget(e, policy.HeldKey, versionKey, waitKey) // Another version may have the fix.
	case held != nil && wait == nil && failure.StartsPod(e.GetMethod()):
		return policy.Reject(policy.Code_UNAVAILABLE, heldText(e, held.GetText(), left(e, held)))
	case held != nil && wait.GetText() == e.GetMethod():
		return awaitTrial(e, held, wait)
	case held != nil:
		return nil
	}
	// The driver can die in a call that its caller has already given up.
	if since := e.VolumeNote(sinceKey); since != nil {
		if d := p.holdForDeaths(e, since.GetNumber()); d != nil {
			d.Reject = &policy.Error{Code: policy.Code_UNAVAILABLE}
			return d
		}
	}
	return isolateSuspects(e)
}

func afterSuccess(e *policy.Event) *policy.Decision {
	var keys []string
	if failure.StartsPod(e.GetMethod()) {
		keys = append(keys, errorsKey)
	}
	// An OK to a stage says nothing of the publish that follows it.
	for _, key := range []string{waitKey, sinceKey} {
		if e.VolumeNote(key).GetText() == e.GetMethod() {
			keys = append(keys, key)
		}
	}
	if wait := e.VolumeNote(waitKey); wait == nil || wait.GetText() == e.GetMethod() {
		keys = append(keys, versionKey)
	}
	return forget(e, keys...)
}

// countError adds to d, or returns a hold in its place. The count starts anew when that ends.
func (p *hold) countError(e *policy.Event, d *policy.Decision) *policy.Decision {
	o, count := e.GetOutcome(), e.VolumeNote(errorsKey).GetNumber()+1
	switch matches := p.matches(o); {
	case matches && count >= int64(p.after):
		cause := fmt.Sprintf("its failures in a row have reached %d, the last with %s: %.200s", count, o.GetCode(), o.GetMessage())
		return &policy.Decision{Reason: heldText(e, cause, p.period), Notes: []*policy.NoteChange{
			policy.SetNote(policy.HeldKey, cause, p.period), policy.SetNote(versionKey, version(e), p.period),
			policy.ClearNote(errorsKey), policy.ClearNote(sinceKey), policy.ClearNote(waitKey),
		}}
	case matches:
		d.Notes = append(d.Notes, &policy.NoteChange{Key: errorsKey, Number: count, KeepMs: memory.Milliseconds()})
	case count > 1 && o.GetCode() != policy.Code_ABORTED: // ABORTED only says that an earlier call still runs.
		d.Notes = append(d.Notes, policy.ClearNote(errorsKey))
	}
	return d
}

// matches takes a call that its caller gave up for one that timed out. Which of
// the two codes it gets depends on whether the caller's timer or the broker's fires first.
func (p *hold) matches(o *policy.Outcome) bool {
	gaveUp := o.GetDelivery() == policy.Delivery_LOST && o.GetCode() == policy.Code_CANCELLED
	return p.countsErrors() && (p.on.Matches(o.GetCode(), o.GetMessage()) || gaveUp && p.on.Matches(policy.Code_DEADLINE_EXCEEDED, o.GetMessage()))
}

func left(e *policy.Event, held *policy.Note) time.Duration {
	return time.UnixMilli(held.GetExpiresMs()).Sub(e.Now())
}

func heldText(e *policy.Event, cause string, left time.Duration) string {
	return fmt.Sprintf("held for another %s: %s; %s", left.Round(time.Second), cause, wayout.Release(e))
}

func forget(e *policy.Event, keys ...string) (d *policy.Decision) {
	for _, key := range keys {
		if e.VolumeNote(key) != nil {
			d = policy.Remember(append(d.GetNotes(), policy.ClearNote(key))...)
		}
	}
	return d
}

// version is cut to fit a note.
func version(e *policy.Event) string { return fmt.Sprintf("%.200s", e.GetDriver().GetVersion()) }
