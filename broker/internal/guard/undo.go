package guard

import (
	"time"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// intentLife is how long an open intent proves that a path holds nothing but
// its leftover. Later, a caller may have reached the driver some other way.
const intentLife = 10 * time.Minute

// History sorts an attempt that is about to be sent (G4). The first case that
// fits gives it; having no record is never proof of a first attempt.
func History(s State) policy.History {
	switch {
	case s.succeeded(), s.Taken:
		return policy.History_REPEAT
	case s.Method.Subject == method.Attach:
		return policy.History_HISTORY_UNKNOWN
	case OpenFirst(s):
		return policy.History_FIRST
	case s.Place.Mounted:
		return policy.History_REPEAT
	case !s.Place.Evidence:
		return policy.History_HISTORY_UNKNOWN
	case s.Method.Subject == method.Stage && s.Place.Content == mounts.Empty,
		s.Method.Subject == method.Publish && s.Place.Content == mounts.Absent,
		// Without a stage, an empty directory may be all that a live publish consists of.
		s.Method.Subject == method.Publish && s.Place.Content == mounts.Empty && s.Request.StagingPath != "":
		return policy.History_FIRST
	default:
		return policy.History_HISTORY_UNKNOWN
	}
}

// OpenFirst reports whether the record holds a fresh intent of a first attempt.
func OpenFirst(s State) bool {
	age := s.Now.Sub(s.Record.Intent.Renewed)
	return s.Record.Intent.First && age >= 0 && age <= intentLife
}

// Leftover reports whether something is visible at the path that no recorded
// success accounts for. A stage that mounts nothing never has one.
func Leftover(s State) bool {
	switch {
	case !s.Place.Evidence, s.succeeded(), s.Taken:
		return false
	case s.Place.Mounted:
		return true
	case s.Method.Subject != method.Publish || !OpenFirst(s):
		return false
	default:
		return s.Place.Content == mounts.Filled || s.Place.Content == mounts.Empty && !s.Record.Intent.TargetExisted
	}
}

// Undo says whether the driver's own teardown may be sent to remove a leftover (G4).
func Undo(s State) *Refusal {
	switch {
	case !s.Method.SetsUp() || s.Method.Subject == method.Attach:
		return refuse("G4", "only a stage or a publish is undone")
	case !s.Place.Evidence:
		return refuse("G4", "there is no mount evidence for the path: "+s.Place.Why)
	case s.succeeded(), s.Taken, !OpenFirst(s):
		return refuse("G4", "what is at the path may be in use: nothing proves that a failed first attempt made it")
	case s.InDoubt:
		return refuse("G4", "a call is in doubt, and the driver may still be running it")
	case !Leftover(s):
		return refuse("G4", "the attempt left nothing visible")
	case s.Published:
		return refuse("G4", "the stage may have a live publish")
	default:
		return nil
	}
}

// KeepsFirst reports whether an intent still proves a first attempt after the
// driver's error (G4). ALREADY_EXISTS and ABORTED say that what is at the path
// belongs to another call; only a call of our own in doubt explains ABORTED.
func KeepsFirst(code policy.Code, inDoubt bool) bool {
	return code != policy.Code_ALREADY_EXISTS && (code != policy.Code_ABORTED || inDoubt)
}

// Undone reports whether the place shows that an undo has worked. Some drivers
// leave the empty target for the caller to remove.
func Undone(s State) bool {
	return s.Place.Evidence && !s.Place.Mounted && (s.Method.Subject == method.Stage || s.Place.Content != mounts.Filled)
}

// Retry says whether an attempt with this history may be followed by another.
func Retry(s State, history policy.History) *Refusal {
	if history == policy.History_FIRST && Leftover(s) {
		return refuse("G4", "the failed attempt left something at the path that was not undone, and drivers answer that with a false OK")
	}
	return nil
}

// Stage is what is known of a publish's stage.
type Stage struct {
	Place mounts.Place
	// Held is set if its request is in memory; SameContext if that has the
	// publish's publish_context, which names the device.
	Held, SameContext  bool
	InDoubt, Published bool
}

// Restage says whether a publish's stage may be sent again.
func Restage(m *method.Method, stage Stage) *Refusal {
	switch {
	case m.Name != policy.NodePublishVolume:
		return refuse("G4", "only a publish can have its stage repeated")
	case !stage.Place.Evidence:
		return refuse("G4", "there is no mount evidence for the staging path: "+stage.Place.Why)
	case stage.Place.Mounted:
		return refuse("G4", "the stage is still mounted")
	case !stage.Held:
		return refuse("G4", "the stage's request is not in memory")
	case !stage.SameContext:
		return refuse("G4", "publish_context has changed since the stage")
	case stage.InDoubt:
		return refuse("G4", "the stage is in doubt")
	case stage.Published:
		return refuse("G4", "the volume has a live publish")
	default:
		return nil
	}
}
