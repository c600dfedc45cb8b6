package operation

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/guard"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/mounts"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// How long a call waits for the disk. Teardown is never held up for long: a
// record that outlives it only makes the broker more careful.
const (
	writeTimeout         = 10 * time.Second
	teardownWriteTimeout = 500 * time.Millisecond
)

// recordIntent journals an attempt before it is sent (G10). settle notes how it ended.
func (o *operation) recordIntent(s guard.State, instance wire.InstanceID) (settle func(wire.Result)) {
	book := o.core.Book
	hadSucceeded, oldPins, oldAlias := !s.Record.Success.IsZero(), s.Record.Pins, s.Record.AttachedAs
	opened := func(r *journal.Record) { r.Open = append(slices.Clone(r.Open), instance) }
	if o.history == policy.History_REPEAT && s.Record.Exists() && (hadSucceeded || !o.regaining) {
		book.Note(o.key, func(r *journal.Record) {
			opened(r)
			r.Intent.First = false // or this attempt would renew a claim that has run out
		})
	} else if err := book.Write(o.key, func(r *journal.Record) {
		opened(r)
		o.describe(r)
		r.Intent, r.Pins, r.AttachedAs = o.intent(s), journal.PinsOf(o.sent), o.attachedAs()
	}).Wait(writeTimeout); err != nil {
		o.unjournaled, o.history = true, o.historyWithoutIntent()
		book.Write(o.key, func(r *journal.Record) { r.Intent.First = false })
		o.enforced("unjournaled", "G10", "the intent could not be written, so nothing of this call will be undone: "+err.Error())
	}
	return func(result wire.Result) {
		now := book.Get(o.key)
		// A success that came meanwhile was stored with this attempt still open.
		o.unstored = o.unstored || !hadSucceeded && !now.Success.IsZero()
		doubts := o.core.living(now.Doubts)
		gone := without(slices.Concat(now.Doubts, now.Removing), slices.Concat(doubts, o.core.living(now.Removing))...)
		book.Note(o.key, func(r *journal.Record) {
			o.unstored = o.unstored || len(r.Doubts)+len(r.Removing) > 0 || result.Delivery == policy.Delivery_LOST
			if at := slices.Index(r.Open, instance); at >= 0 {
				r.Open = slices.Delete(slices.Clone(r.Open), at, at+1)
			}
			switch {
			case result.OK():
				settled := append(slices.Clone(gone), instance)
				r.Doubts, r.Removing = without(r.Doubts, settled...), without(r.Removing, settled...)
			case result.Delivery == policy.Delivery_LOST:
				r.Doubts = append(without(r.Doubts, append(gone, instance)...), instance)
			case r.Success.IsZero():
				r.Pins, r.AttachedAs = oldPins, oldAlias
				r.Intent.First = r.Intent.First && guard.KeepsFirst(result.Code(), len(doubts) > 0)
			}
			if r.Intent.First {
				r.Intent.Renewed = time.Now() // the attempt may have taken longer than an intent lives
			}
		})
		if result.Delivery == policy.Delivery_LOST {
			// A repeat has no intent on disk, and its operation may go on for long.
			book.Write(o.key, func(*journal.Record) {})
		}
	}
}

func (o *operation) historyWithoutIntent() policy.History {
	if o.history == policy.History_FIRST {
		return policy.History_HISTORY_UNKNOWN
	}
	return o.history
}

func (o *operation) intent(s guard.State) journal.Intent {
	if o.history == policy.History_REPEAT {
		return journal.Intent{}
	}
	intent := journal.Intent{Renewed: time.Now(), First: o.history == policy.History_FIRST, TargetExisted: s.Place.Content == mounts.Empty}
	if guard.OpenFirst(s) {
		intent.TargetExisted = s.Record.Intent.TargetExisted
	}
	return intent
}

// attachedAs is the node ID that the driver was sent, if it is not the caller's.
func (o *operation) attachedAs() string {
	if id := o.sent.GetNodeId(); id != o.key.Place {
		return id
	}
	return ""
}

// describe keeps what the teardown will be matched on.
func (o *operation) describe(r *journal.Record) {
	q := o.Request
	r.AccessMode, r.AccessType, r.FsType, r.VolumeContext = q.AccessMode, q.AccessType, q.FsType, q.VolumeContext
	if q.StagingPath != "" {
		r.StagingPath = filepath.Clean(q.StagingPath)
	}
}

// recordSuccess stores an OK that the policies accepted, before the caller hears it.
func (o *operation) recordSuccess(result wire.Result) wire.Result {
	book := o.core.Book
	before, secrets := book.Get(o.key), o.Secrets.Digest(o.core.hashKey)
	success := journal.Success{
		At: time.Now(), Arguments: o.sameArguments(), Instance: before.Success.Instance, HasSecrets: secrets != "", Secrets: secrets,
	}
	if success.Instance == "" || o.Sticky && o.core.Instances.Gone(success.Instance) {
		success.Instance = o.instance
	}
	leftMount := false
	if o.Method.Subject == method.Stage {
		o.holdStage()
		leftMount = before.LeftMount && !before.Success.IsZero() || o.look(o.key.Place).Mounted
	}
	unchanged := before.Success
	unchanged.At, unchanged.Secrets = success.At, success.Secrets
	if !o.unstored && !before.Success.IsZero() && unchanged == success && before.LeftMount == leftMount && before.AttachedAs == o.attachedAs() {
		book.Note(o.key, func(r *journal.Record) { r.Success = success })
		return o.stored(result, book.Flush(o.key))
	}
	return o.stored(result, book.Write(o.key, func(r *journal.Record) {
		o.describe(r)
		r.Intent, r.Success, r.Pins = journal.Intent{}, success, journal.PinsOf(o.sent)
		r.LeftMount, r.AttachedAs = leftMount, o.attachedAs()
	}))
}

// stored withholds an OK while the disk still shows its intent as open: after a
// crash, the live mount would pass for a leftover. Where no intent reached the
// disk either, nothing can mislead, and a full disk must not stop all mounts.
func (o *operation) stored(result wire.Result, commit journal.Commit) wire.Result {
	err := commit.Wait(writeTimeout)
	if err == nil || !o.core.Book.IntentStored(o.key) {
		return result
	}
	reason := "the driver answered OK, but the journal cannot be written; make room in stateDir: " + err.Error()
	o.enforced("withheld", "G10", reason)
	return ownError(policy.Code_UNAVAILABLE, reason)
}

// recordFailure stores how a stage, publish or attach failed. The record stays
// while the caller owes a teardown, and its intent while there is something to undo.
func (o *operation) recordFailure(told policy.Code) {
	book, s := o.core.Book, o.stateForHistory()
	if !s.Record.Exists() || !s.Record.Success.IsZero() && !o.unstored {
		return
	}
	open := o.unfinished(s)
	commit := book.Delete(o.key, func(r journal.Record) bool {
		// The attacher detaches after any error, and a raw block stage leaves nothing to see.
		return !open && told.Final() && r.Success.IsZero() && len(r.Open) == 0 && r.Pins.IsZero() && !r.LeftMount &&
			o.Method.Node && (o.undo == undone || !s.Place.Mounted)
	})
	if book.Get(o.key).Exists() {
		commit = book.Write(o.key, func(r *journal.Record) {
			if !open && len(r.Open) == 0 {
				r.Intent = journal.Intent{}
			}
		})
	}
	_ = commit.Wait(writeTimeout) // the journal reports its own failures, and the stored intent is on the safe side
}

// unfinished reports whether a failed call leaves work under way or something to undo.
func (o *operation) unfinished(s guard.State) bool {
	// The empty target that an undo left is ours, which only the intent can tell.
	ours := o.Method.Subject == method.Publish && o.request.StagingPath == "" && s.Place.Evidence && s.Place.Content == mounts.Empty
	removing := len(o.core.living(s.Record.Removing)) > 0
	return s.InDoubt || removing || o.undo == undoUnconfirmed || guard.OpenFirst(s) && (guard.Leftover(s) || ours || !s.Place.Evidence)
}

func without(instances []wire.InstanceID, these ...wire.InstanceID) []wire.InstanceID {
	return slices.DeleteFunc(slices.Clone(instances), func(id wire.InstanceID) bool { return slices.Contains(these, id) })
}
