package hold

import (
	"fmt"
	"slices"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/failure"
)

const (
	// firstWait is the most that a sound pod loses if something else kills its driver twice.
	firstWait = time.Minute
	// noticing is about how long the core takes to see a death after a lost call, and lookBack well over it.
	noticing = 5 * time.Second
	lookBack = 30 * time.Second
	// suspicion is how long after a death the calls that were running go one at a time, for at most slot each.
	suspicion = 10 * time.Minute
	slot      = 30 * time.Second
)

// afterLoss holds a call that has killed the driver often enough, or else notes from when deaths count.
func (p *hold) afterLoss(e *policy.Event) (d *policy.Decision, held bool) {
	if e.GetOutcome().GetDelivery() != policy.Delivery_LOST {
		return policy.Remember(), false
	}
	since, note := e.GetNowMs()-lookBack.Milliseconds(), e.VolumeNote(sinceKey)
	if deaths := e.GetFacts().GetDeaths(); note != nil {
		since = note.GetNumber()
	} else if len(deaths) > 0 {
		since = max(since, deaths[0].GetAtMs())
	}
	if d := p.holdForDeaths(e, since); d != nil {
		return d, true
	}
	// A call that merely times out again and again writes the note only now and then.
	if note.GetText() == e.GetMethod() && time.UnixMilli(note.GetExpiresMs()).Sub(e.Now()) > memory-suspicion {
		return policy.Remember(), false
	}
	return policy.Remember(sinceNote(e, since, memory)), false
}

func sinceNote(e *policy.Event, ms int64, keep time.Duration) *policy.NoteChange {
	return &policy.NoteChange{Key: sinceKey, Text: e.GetMethod(), Number: ms, KeepMs: keep.Milliseconds()}
}

// holdForDeaths begins a wait, or returns nil if too few deaths count against the call. On trial one is enough.
func (p *hold) holdForDeaths(e *policy.Event, sinceMs int64) *policy.Decision {
	deaths := slices.DeleteFunc(slices.Clone(e.GetFacts().GetDeaths()), func(d *policy.Death) bool {
		return !ranAt(e, d) || !d.GetAlone() || d.GetAtMs() < sinceMs
	})
	needed, wait := p.crashes, firstWait
	cause := fmt.Sprintf("the driver died %d times while only this volume's %s ran; see the driver's log", needed, e.GetMethod())
	if last := e.VolumeNote(waitKey); last.GetText() == e.GetMethod() {
		needed, wait = 1, 2*time.Duration(last.GetNumber())*time.Millisecond
		cause = fmt.Sprintf("the driver died again when this volume's %s was given a trial; see the driver's log", e.GetMethod())
	}
	if len(deaths) < needed {
		return nil
	}
	wait = min(wait, p.period)
	// The wait runs from the death, at which a caller without the broker would have heard of it.
	rest := max(wait-min(e.Now().Sub(time.UnixMilli(deaths[0].GetAtMs())), noticing), time.Second)
	return &policy.Decision{Reason: heldText(e, cause, rest), Ground: policy.Ground_PROOF, Notes: []*policy.NoteChange{
		policy.SetNote(policy.HeldKey, cause, rest), policy.SetNote(versionKey, version(e), rest+memory), policy.ClearNote(errorsKey),
		sinceNote(e, deaths[0].GetAtMs()+1, rest+memory), waitNote(e, wait.Milliseconds(), rest),
	}}
}

func waitNote(e *policy.Event, ms int64, rest time.Duration) *policy.NoteChange {
	return &policy.NoteChange{Key: waitKey, Text: e.GetMethod(), Number: ms, KeepMs: (rest + memory).Milliseconds()}
}

// awaitTrial refuses a held call. Callers double the gap between their repeats, so one whose next
// would come after the hold has ended is kept waiting instead, for at most a third of its time.
func awaitTrial(e *policy.Event, held, wait *policy.Note) *policy.Decision {
	rest, gap := left(e, held), e.Now().Sub(time.UnixMilli(wait.GetSetMs()))
	if rest < min(2*gap, firstWait) && (e.GetTimeLeftMs() == 0 || 3*rest.Milliseconds() <= e.GetTimeLeftMs()) {
		return &policy.Decision{
			Reason: fmt.Sprintf("waits %s for its trial: %s", rest.Round(time.Second), held.GetText()),
			Ground: policy.Ground_PROOF, Schedule: &policy.Schedule{DelayMs: rest.Milliseconds()},
		}
	}
	d := policy.Reject(policy.Code_UNAVAILABLE, heldText(e, held.GetText(), rest)).On(policy.Ground_PROOF)
	d.Notes = []*policy.NoteChange{waitNote(e, wait.GetNumber(), rest)}
	return d
}

// isolateSuspects keeps the calls that were running at a death apart, so that the next one shows which is to blame.
func isolateSuspects(e *policy.Event) *policy.Decision {
	since := e.GetNowMs() - suspicion.Milliseconds()
	if e.VolumeNote(waitKey) != nil { // A trial has waited long enough for the deaths before it.
		since = max(since, e.VolumeNote(sinceKey).GetNumber())
	}
	if !slices.ContainsFunc(e.GetFacts().GetDeaths(), func(d *policy.Death) bool { return ranAt(e, d) && d.GetAtMs() >= since }) {
		return nil
	}
	return &policy.Decision{
		Reason:   "this call was running when the driver died, so it takes turns with the others that were",
		Ground:   policy.Ground_SUSPICION,
		Schedule: &policy.Schedule{Queues: []*policy.Queue{{Key: "suspects", Concurrency: 1, SlotMs: slot.Milliseconds()}}},
	}
}

func ranAt(e *policy.Event, d *policy.Death) bool {
	return failure.RanAt(d) && d.GetMethod() == e.GetMethod()
}
