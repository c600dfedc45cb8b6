package operation

import (
	"encoding/base64"
	"path/filepath"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// recordIntent journals an attempt before it is sent (G10). settle notes how it ended.
func (o *operation) recordIntent(s guard.State, instance wire.InstanceID) (settle func(wire.Result)) {
	o.unseen, o.marked = true, false
	// Pins hold for one access mode, so having none is pinned anew in another.
	differs := !journal.PinsOf(o.sent).Equal(s.Record.Pins) || o.Request.AccessMode != s.Record.AccessMode
	newPins := o.regaining && s.Record.Success.IsZero() || s.Record.Success.Lapsed && differs
	if o.history == policy.History_REPEAT && s.Record.Exists() && !newPins {
		o.apply(journal.RepeatSent{Instance: instance})
	} else if err := o.await(o.apply(journal.AttemptSent{Instance: instance, Intent: o.intent(s), Sent: o.asRecorded()})); err != nil {
		if o.unjournaled = true; o.history == policy.History_FIRST {
			o.history = policy.History_HISTORY_UNKNOWN
		}
		o.apply(journal.FirstWithdrawn{})
		o.enforced("unjournaled", "G10", "the intent could not be written, so nothing of this call will be undone: "+err.Error())
	}
	return func(result wire.Result) {
		now := o.known.Record()
		gone := slices.DeleteFunc(slices.Concat(now.Doubts, now.Removing), func(id wire.InstanceID) bool { return !o.core.Instances.Gone(id) })
		o.apply(journal.AttemptEnded{
			Instance: instance, Code: result.Code(), Delivery: result.Delivery, Before: s.Record, Gone: gone,
			KeepsFirst: guard.KeepsFirst(result.Code(), o.known.AnyLiving(now.Doubts)),
		})
	}
}

func (o *operation) apply(t journal.Transition) journal.Commit {
	return o.core.Book.Apply(o.known.Key, t)
}

func (o *operation) intent(s guard.State) journal.Intent {
	if o.history == policy.History_REPEAT {
		return journal.Intent{}
	}
	intent := journal.Intent{Renewed: time.Now(), First: o.history == policy.History_FIRST, TargetExisted: s.Path.Content == mounts.Empty}
	// With no policy enforcing, nothing is undone, and so no OK need ever wait for a lease.
	intent.MemoryOnly = !o.Chain.Enforcing(o.Request.VolumeId)
	if guard.OpenFirst(s) {
		open := s.Record.Intent
		intent.TargetExisted, intent.MountPending, intent.Containers = open.TargetExisted, open.MountPending, open.Containers
	} else if intent.First {
		intent.Containers = o.known.Pod().Containers
	}
	return intent
}

// asRecorded returns what the journal keeps of the latest attempt's request.
func (o *operation) asRecorded() journal.Sent {
	r := o.Request
	sent := journal.Sent{
		Details: journal.Details{AccessMode: r.AccessMode, AccessType: r.AccessType, FsType: r.FsType},
		Context: r.VolumeContext,
		Pins:    journal.PinsOf(o.sent),
	}
	if r.StagingPath != "" {
		sent.Details.StagingPath = filepath.Clean(r.StagingPath)
	}
	if id := o.sent.GetNodeId(); id != o.known.Key.Location {
		sent.AttachedAs = id
	}
	return sent
}

// recordSuccess stores an OK that the policies accepted, before the caller hears it.
func (o *operation) recordSuccess(result wire.Result) wire.Result {
	before, secrets := o.known.Record(), o.secretsDigest()
	success := journal.Success{
		At: time.Now(), Arguments: o.Arguments(), Instance: before.Success.Instance, HasSecrets: secrets != "", Secrets: secrets,
	}
	if success.Instance == "" || o.Sticky && o.core.Instances.Gone(success.Instance) {
		success.Instance = o.instance
	}
	if o.Method.Subject == method.Stage {
		success.StageRequest = base64.StdEncoding.EncodeToString(o.holdStage())
	}
	var leftMount bool
	leftMount, success.WritableDevice = o.mountLeft(before)
	// If this fails the OK still passes, once afterLease finds that nothing on disk can mislead.
	_ = o.await(o.apply(journal.Succeeded{Success: success, Sent: o.asRecorded(), LeftMount: leftMount, Unmarked: !o.marked}))
	return result
}

// mountLeft says what a success has mounted. A publish with a stage is not looked
// at, since the stage's record speaks for its filesystem.
func (o *operation) mountLeft(before journal.Record) (mounted bool, writableDevice string) {
	isNew := before.Success.IsZero() || o.purpose == "restage"
	switch {
	case !o.SeesMounts && isNew, !o.Method.Node, o.Method.Subject == method.Publish && o.Request.StagingPath != "":
		return false, ""
	case !isNew && before.LeftMount:
		return true, before.Success.WritableDevice
	case isNew && !o.refreshed:
		o.core.Mounts.Refresh() // the driver may have remounted it read-only
	}
	path := o.known.Look(o.known.Key.Location)
	return path.Mounted || o.purpose == "restage" && before.LeftMount, evidence.WritableDevice(path)
}

// recordFailure stores how a stage, publish or attach failed: own is the driver's code, and told the caller's.
func (o *operation) recordFailure(own, told policy.Code) {
	s := o.known.StateForHistory()
	if guard.Abandoned(s) && guard.OpenFirst(s) && (s.Path.Mounted || s.InDoubt || guard.MountPending(s)) {
		o.apply(journal.FirstWithdrawn{})
		if s.Path.Mounted {
			o.enforced("left-mounted", "G4", "the failed call left a mount after its caller had gone; a Nomad task may have started on it, "+
				"so it is not undone; check the allocation, and stop it if its volume is incomplete")
		}
	}
	_ = o.await(o.apply(journal.Failed{
		Unfinished: o.unfinished(s),
		Softened:   o.Method.Node && !told.Final() && (own == policy.Code_OK || own.Final() || o.undo == undone),
		// The attacher detaches after any error, and a raw block stage leaves nothing to see.
		NoTeardownDue: told.Final() && o.Method.Node && (o.undo == undone || !s.Path.Mounted),
	})) // the journal reports its own failures, and the stored intent is on the safe side
}

// unfinished reports whether a failed call leaves work under way or something to undo.
func (o *operation) unfinished(s guard.State) bool {
	// Only the intent shows that an empty target was left by our own undo.
	ours := o.Method.Subject == method.Publish && o.Request.StagingPath == "" && s.Path.Evidence && s.Path.Content == mounts.Empty
	removing := o.known.AnyLiving(s.Record.Removing)
	return s.InDoubt || removing || o.undo == undoUnconfirmed || guard.OpenFirst(s) && (guard.Leftover(s) || guard.MountPending(s) || ours || !s.Path.Evidence)
}
