// Package hold keeps one volume that fails or crashes the driver from harming the others.
package hold

import (
	"cmp"
	"fmt"
	"slices"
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
	// versionKey has the version of the driver under which the hold began.
	versionKey = "version"
)

const (
	// settling is well over the time that the core takes to see a death after a lost call.
	settling = 30 * time.Second
	// suspicion is how long after a death the volumes that were running go one at a time.
	suspicion = 10 * time.Minute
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
	p.crashes = s.Int("crashes", 2, "How many deaths of the driver hold a volume whose call ran alone.")
	p.period = s.Duration("for", time.Hour, "How long a volume is held.")
	if p.after < 1 {
		s.Problem("after", "would hold every volume; write 1 or more")
	}
	if p.crashes < 1 || p.crashes > 8 {
		s.Problem("crashes", "is out of range; write a number from 1 to 8, which is how many deaths the broker remembers")
	}
	if p.period < time.Second || p.period > maxHold {
		s.Problem("for", "is out of range; write a duration from 1s to 8760h")
	}
	m := &policy.Manifest{
		Name: "hold", Summary: "Holds a volume that keeps failing or crashes the driver, so that the others go on.",
		Hooks: []*policy.Hook{{
			Methods: []string{policy.CreateVolume, policy.ControllerPublishVolume, policy.NodeStageVolume, policy.NodePublishVolume},
			Before:  true, AfterSuccess: true, AfterFailure: true,
			Facts: []policy.Fact{policy.Fact_PAST, policy.Fact_NOTES, policy.Fact_DEATHS},
		}},
	}
	if s.Has("after") && !p.countsErrors() {
		m.Warnings = []string{"after has no effect without codes or message, so only deaths count"}
	}
	return m
}

func (p *hold) countsErrors() bool { return p.on.Codes != nil || p.on.Message != nil }

func (p *hold) Decide(e *policy.Event) *policy.Decision {
	switch {
	case e.GetFacts().GetPast().GetHistory() == policy.History_REPEAT:
		return nil // The mount or attachment may be in use, and its OK says nothing of a new one.
	case e.GetPhase() == policy.Phase_BEFORE:
		return p.before(e)
	case e.GetOutcome().GetCode() == policy.Code_OK:
		return forget(e, policy.HeldKey, versionKey, errorsKey, sinceKey)
	case e.GetOutcome().GetDelivery() == policy.Delivery_UNSENT, e.VolumeNote(policy.HeldKey) != nil:
		return nil
	}
	return p.afterFailure(e)
}

func (p *hold) before(e *policy.Event) *policy.Decision {
	if held := e.VolumeNote(policy.HeldKey); held != nil {
		if now := version(e); now != "" && now != e.VolumeNote(versionKey).GetText() {
			return forget(e, policy.HeldKey, versionKey) // Another version may have the fix.
		}
		left := time.UnixMilli(held.GetExpiresMs()).Sub(e.Now())
		return policy.Reject(policy.Code_UNAVAILABLE, heldText(e, held.GetText(), left))
	}
	// The driver can die in a call that its caller has already given up.
	if since := e.VolumeNote(sinceKey); since != nil && deathsSince(e, since.GetNumber()) >= p.crashes {
		d := p.begin(e, p.crashText(e))
		d.Reject = &policy.Error{Code: policy.Code_UNAVAILABLE}
		return d
	}
	suspect := func(d *policy.Death) bool {
		return failure.RanAt(d) && e.GetNowMs()-d.GetAtMs() < suspicion.Milliseconds()
	}
	if !slices.ContainsFunc(e.GetFacts().GetDeaths(), suspect) {
		return nil
	}
	return &policy.Decision{
		Reason:   "a call for this volume was running when the driver died, so it takes turns with the others that were",
		Schedule: &policy.Schedule{Queues: []*policy.Queue{{Key: "suspects", Concurrency: 1}}},
	}
}

func (p *hold) afterFailure(e *policy.Event) *policy.Decision {
	o, d := e.GetOutcome(), policy.Remember()
	if o.GetDelivery() == policy.Delivery_LOST {
		since := cmp.Or(e.VolumeNote(sinceKey).GetNumber(), firstDeathMs(e))
		if deathsSince(e, since) >= p.crashes {
			return withHint(p.begin(e, p.crashText(e)))
		}
		d.Notes = append(d.Notes, &policy.NoteChange{Key: sinceKey, Number: since, KeepMs: memory.Milliseconds()})
	}
	count := e.VolumeNote(errorsKey).GetNumber() + 1
	switch matches := p.matches(o); {
	case matches && count >= int64(p.after):
		return withHint(p.begin(e, fmt.Sprintf("its failures in a row have reached %d, the last with %s: %.200s", count, o.GetCode(), o.GetMessage())))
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

// begin starts a hold. The counts start anew when it ends.
func (p *hold) begin(e *policy.Event, cause string) *policy.Decision {
	return &policy.Decision{Reason: heldText(e, cause, p.period), Notes: []*policy.NoteChange{
		policy.SetNote(policy.HeldKey, cause, p.period), policy.SetNote(versionKey, version(e), p.period),
		policy.ClearNote(errorsKey), policy.ClearNote(sinceKey),
	}}
}

func (p *hold) crashText(e *policy.Event) string {
	return fmt.Sprintf("the driver died %d times while only this volume's %s ran; see the driver's log", p.crashes, e.GetMethod())
}

func heldText(e *policy.Event, cause string, left time.Duration) string {
	return fmt.Sprintf("held for another %s: %s; %s", left.Round(time.Second), cause, wayout.Release(e))
}

func withHint(d *policy.Decision) *policy.Decision {
	d.Hint = d.GetReason()
	return d
}

func forget(e *policy.Event, keys ...string) *policy.Decision {
	d := policy.Remember()
	for _, key := range keys {
		if e.VolumeNote(key) != nil {
			d.Notes = append(d.Notes, policy.ClearNote(key))
		}
	}
	return d
}

// version is cut to fit a note.
func version(e *policy.Event) string { return fmt.Sprintf("%.200s", e.GetDriver().GetVersion()) }

// firstDeathMs is the time from which deaths count after a volume's first lost call.
func firstDeathMs(e *policy.Event) int64 {
	earliest := e.GetNowMs() - settling.Milliseconds()
	if deaths := e.GetFacts().GetDeaths(); len(deaths) > 0 {
		return max(earliest, deaths[0].GetAtMs())
	}
	return earliest
}

func deathsSince(e *policy.Event, ms int64) (count int) {
	for _, d := range e.GetFacts().GetDeaths() {
		if failure.RanAt(d) && d.GetAlone() && d.GetAtMs() >= ms {
			count++
		}
	}
	return count
}
