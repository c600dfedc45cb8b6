package guard

import (
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// Suspicion keeps a path's caller from the driver's outcome for this many calls, or this long (G13).
const (
	suspectedCalls = 3
	suspectedFor   = time.Minute
)

// Ground returns the ground on which a decision is carried out (G13). No profile gives orders. Proof that
// something should be undone is no proof that it can be, so it lapses once undos have failed for as long as suspicion lasts.
func Ground(d *policy.Decision, fromProfile bool, past journal.Suspicion, now time.Time) policy.Ground {
	onlyUndoes := d.Undo && d.Fail == nil && d.Reject == nil
	switch {
	case d.Ground == policy.Ground_ORDER && !fromProfile:
		return policy.Ground_ORDER
	case d.Ground == policy.Ground_PROOF && (!onlyUndoes || !past.UndoFailed || Suspicion(d, past, "", now) == nil):
		return policy.Ground_PROOF
	default:
		return policy.Ground_SUSPICION
	}
}

// Withholds reports whether the decision keeps the caller from the driver's outcome.
func Withholds(d *policy.Decision) bool { return d.Reject != nil || d.Fail != nil || d.Undo }

// Delays reports whether the decision can keep a call waiting.
func Delays(d *policy.Decision) bool {
	return len(d.Schedule.GetQueues()) > 0 || d.Schedule.GetAwaitDevice() != "" || d.Schedule.GetDelayMs() > 0
}

// Suspicion says whether a decision may still be carried out on suspicion (G13). earlier is
// the count without the present call, and location the path that the call sets up, if any.
func Suspicion(d *policy.Decision, earlier journal.Suspicion, location string, now time.Time) *Refusal {
	switch {
	case ForNomad(location) && (d.Reject != nil || d.Fail != nil):
		return refuse("G13", "Nomad does not repeat a call that fails")
	case earlier.Calls >= suspectedCalls:
		return refuse("G13", fmt.Sprintf("%d calls in a row have been held", earlier.Calls))
	case !earlier.LetGo.IsZero(), SuspicionLeft(earlier, now) <= 0:
		return refuse("G13", fmt.Sprintf("calls have been held for %d s", int(suspectedFor.Seconds())))
	default:
		return nil
	}
}

// UndoFailedOK says whether failing an OK may take away a mount that was there before the attempt (G13).
// The call that made it failed, and so may the next that has to: each count would cost the pod two calls.
func UndoFailedOK(d *policy.Decision, overMount bool) *Refusal {
	if d.Fail != nil && d.Ground == policy.Ground_SUSPICION && overMount {
		return refuse("G13", "the mount is an earlier attempt's, and there is no proof against it")
	}
	return nil
}

// SuspicionLeft returns for how long a call may still wait on suspicion.
func SuspicionLeft(s journal.Suspicion, now time.Time) time.Duration {
	switch held := now.Sub(s.Since); {
	case s.Since.IsZero():
		return suspectedFor
	case held < 0: // the clock was set back, so nothing shows how long it has been
		return 0
	default:
		return suspectedFor - held
	}
}

// LetGo returns the decision without the parts that withhold or delay.
func LetGo(d *policy.Decision) *policy.Decision {
	d = d.CloneVT()
	d.Reject, d.Fail, d.Undo, d.AwaitMountMs = nil, nil, false, 0
	if d.Schedule != nil {
		if d.Schedule.Queues, d.Schedule.AwaitDevice, d.Schedule.AwaitDeviceMs, d.Schedule.DelayMs = nil, "", 0, 0; d.Schedule.SizeVT() == 0 {
			d.Schedule = nil
		}
	}
	return d
}
