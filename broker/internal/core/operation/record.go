package operation

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// journalBudget is how long an attempt waits for the disk in all, and how long an undo does (G11).
	journalBudget = 1500 * time.Millisecond
	// briefWait is for a write whose loss only makes the broker more careful, such as a teardown's.
	briefWait = 500 * time.Millisecond
)

// journaling is how the operation stands with the journal.
type journaling struct {
	// unjournaled is set once an intent or an undo could not be written.
	unjournaled bool
	// waitedForJournal is the time that the latest attempt or undo has waited.
	waitedForJournal time.Duration
	leftover         leftoverState
	creation         creation
}

// leftoverState says whether the journal has what the latest attempt left at its path.
type leftoverState int

const (
	leftoverUnknown leftoverState = iota
	// leftoverDue lasts from when an attempt is journaled until the path is looked at.
	leftoverDue
	leftoverMarked
)

func (o *operation) apply(t journal.Transition) journal.Commit {
	return o.core.Book.Apply(o.known.Key, t)
}

func (o *operation) applyToAll(records []journal.Record, t journal.Transition) (last journal.Commit) {
	for _, r := range records {
		last = o.core.Book.Apply(r.Key, t)
	}
	return last
}

// await waits for a commit, out of that budget.
func (o *operation) await(commit journal.Commit) error { return o.awaitAtMost(journalBudget, commit) }

// awaitBriefly returns no error, since the journal reports its own failures.
func (o *operation) awaitBriefly(commit journal.Commit) { _ = o.awaitAtMost(briefWait, commit) }

func (o *operation) awaitAtMost(limit time.Duration, commit journal.Commit) error {
	if commit == (journal.Commit{}) {
		return nil
	}
	began := time.Now()
	err := commit.Wait(min(limit, journalBudget-o.waitedForJournal))
	o.waitedForJournal += time.Since(began)
	return err
}

// currentState returns the state of a stage or a publish, once the record has caught up
// with what has become of its mount past the broker. A restage is for just such a record.
func (o *operation) currentState() guard.State {
	s := o.known.State()
	if o.take != nil && o.attempt <= 1 && !o.restaging && guard.PassedBy(s) {
		o.take.PassedBy()
	}
	if o.restaging || !guard.MountLost(s) {
		return s
	}
	// A running pod keeps its own bind of a target that is gone, so only a stage can be seen to be unused.
	unused := o.Method.Subject == method.Stage && !s.Path.Mounted && s.Path.Content == mounts.Empty && !o.known.StateForUndo().Published
	if o.apply(journal.MountLost{Seen: guard.MarkOf(s.Path), Unused: unused}); unused {
		o.core.stageRequests.drop(o.known.Key)
	}
	return o.known.State()
}

// recordIntent journals an attempt before it is sent (G10). ended notes how it ended.
func (o *operation) recordIntent(s guard.State, instance wire.InstanceID) (ended func(wire.Result)) {
	o.leftover = leftoverDue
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

func (o *operation) intent(s guard.State) journal.Intent {
	if o.history == policy.History_REPEAT {
		return journal.Intent{}
	}
	intent := journal.Intent{Renewed: time.Now(), First: o.history == policy.History_FIRST, TargetExisted: s.Path.Content == mounts.Empty}
	// With no policy enforcing, nothing is undone, and so no OK need ever wait for a lease.
	// Nor does a later run undo an adopted driver's leftover, since calls go direct in between.
	intent.MemoryOnly, intent.Stretch = !o.Chain.Enforcing(o.Request.VolumeId) || o.core.Route != nil, o.known.Stretch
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

// recordTeardown marks the records that a teardown is about to be sent for.
// ended notes how it ended. node, if set, is the node ID that it is sent under.
func (o *operation) recordTeardown(instance wire.InstanceID, node string) (ended func(wire.Result)) {
	if !o.Method.Teardown() {
		return func(wire.Result) {}
	}
	o.core.Book.Supersede(o.known.Key)
	records := o.known.Records()
	if node != "" && node != o.known.Key.Location {
		records = slices.DeleteFunc(o.known.RecordsOf(o.known.Key.Volume, method.Attach), func(r journal.Record) bool {
			return r.Location != node && r.AttachedAs != node
		})
	}
	o.awaitBriefly(o.applyToAll(records, journal.RemovalSent{Instance: instance}))
	return func(result wire.Result) {
		endsDoubt := result.OK() || result.Delivery == policy.Delivery_ANSWERED && result.Code().Final() && o.leftNothing(records)
		o.applyToAll(records, journal.RemovalEnded{Instance: instance, Code: result.Code(), Delivery: result.Delivery, EndsDoubt: endsDoubt})
		for _, r := range records {
			if result.OK() && node == r.Location && node != o.known.Key.Location {
				o.forget(r.Key)
			}
		}
	}
}

// leftNothing reports whether a teardown that has failed for good leaves a doubt no mount to be about (G3).
func (o *operation) leftNothing(records []journal.Record) bool {
	if o.Method.Subject == method.Attach || len(records) == 0 || len(records[0].Doubts) == 0 {
		return o.Method.Subject == method.Attach
	}
	path := o.known.Look(o.known.Key.Location)
	return path.NoParent || path.Evidence && !path.Mounted
}

// creation is what the attempts of a create have come to.
type creation struct {
	// opened is set if this operation made the record, and reached once the driver got one of its attempts.
	opened, reached bool
	// id is that of the driver's OK, whatever the policies made of it.
	id string
}

// recordCreate journals a create before it is sent (G3). ended notes how the attempt ended.
func (o *operation) recordCreate() (ended func(wire.Result)) {
	o.creation.opened = o.creation.opened || !o.known.Record().Exists()
	o.awaitBriefly(o.apply(journal.CreateSent{}))
	return func(result wire.Result) {
		o.creation.reached = o.creation.reached || result.Delivery != policy.Delivery_UNSENT
		if result.OK() {
			o.creation.id = call.CreatedID(o.Method, result.Body)
		}
	}
}

// recordLeftover marks what the latest attempt has left, once the policies have judged it.
func (o *operation) recordLeftover() {
	if o.leftover != leftoverDue {
		return
	}
	if o.leftover = leftoverUnknown; !o.SeesMounts || !o.Method.Node || o.known.Recorded().InDoubt {
		return
	}
	at := o.known.Look(o.known.Key.Location)
	if at.Evidence {
		o.leftover = leftoverMarked
	}
	if o.apply(journal.Saw{Mark: guard.MarkOf(at)}); evidence.IsFuse(at) {
		o.apply(journal.SawFuse{})
	}
}

// recordPendingMount keeps a mount that comes after its OK was failed from being taken for a leftover (G4).
func (o *operation) recordPendingMount(result wire.Result, v verdict) {
	if result.OK() && o.Method.SetsUp() && v.failsSuccess() && v.sawNoMount {
		o.apply(journal.FailedUnmounted{})
	}
}

// record stores how the operation has ended, before the caller hears of it.
func (o *operation) record(end ending) {
	m := o.Method
	switch {
	case end.answered && m.SetsUp():
		_ = o.await(o.core.Book.Flush(o.known.Key)) // as for the driver's own OK
	case end.answered && m.Changes():
		o.recordRemoval()
	}
	switch accepted := end.OK() && !end.answered; {
	case !end.attempted:
	case m.SetsUp() && accepted:
		o.recordSuccess(end.refreshed)
	case m.SetsUp():
		o.recordFailure(end.own, end.Code())
	case m.Teardown() && accepted:
		o.recordRemoval()
	case m.Teardown():
		o.recordFailedTeardown(end.own)
	case m.Delete && accepted:
		o.recordRemoval()
		o.forgetUnclaimed()
	}
}

// recordSuccess stores an OK that the policies accepted.
func (o *operation) recordSuccess(refreshed bool) {
	before, secrets := o.known.Record(), o.known.SecretsDigest()
	success := journal.Success{
		At: time.Now(), Arguments: o.Arguments(), Instance: before.Success.Instance, HasSecrets: secrets != "", Secrets: secrets,
		Stretch: o.known.Stretch,
	}
	if success.Instance == "" || o.Sticky && o.core.Instances.Gone(success.Instance) {
		success.Instance = o.instance
	}
	if o.Method.Subject == method.Stage {
		success.StageRequest = base64.StdEncoding.EncodeToString(o.keepStageRequest())
	}
	leftMount := o.mountLeft(before, refreshed, &success)
	// If this fails the OK still passes, once awaitLease finds that nothing on disk can mislead.
	_ = o.await(o.apply(journal.Succeeded{Success: success, Sent: o.asRecorded(), LeftMount: leftMount, Unmarked: o.leftover != leftoverMarked}))
}

// mountLeft reports whether a stage, or a publish without one, has left a mount, and notes its filesystem in
// the success. Of a publish with a stage it notes that too, unless the stage's record speaks for it.
func (o *operation) mountLeft(before journal.Record, refreshed bool, success *journal.Success) bool {
	isNew, staged := before.Success.IsZero() || o.restaging, o.Method.Subject == method.Publish && o.Request.StagingPath != ""
	switch {
	case !o.SeesMounts && isNew, !o.Method.Node:
		return false
	case !isNew && (before.LeftMount || staged):
		success.WritableDevice, success.Ext4Errors = before.Success.WritableDevice, before.Success.Ext4Errors
		return !staged
	case staged && (o.Request.AccessType == policy.AccessType_BLOCK || o.core.Book.Get(o.stageKey()).LeftMount):
		return false
	case isNew && !refreshed:
		o.core.Mounts.Refresh() // the driver may have remounted it read-only
	}
	path := o.known.Look(o.known.Key.Location)
	success.WritableDevice, success.Ext4Errors = evidence.WritableDevice(path), path.Ext4Errors()
	return !staged && (path.Mounted || o.restaging && before.LeftMount)
}

// recordFailure stores how a stage, publish or attach failed: own is the driver's code, and heard the caller's.
func (o *operation) recordFailure(own, heard policy.Code) {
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
		Softened:   o.Method.Node && !heard.Final() && (own == policy.Code_OK || own.Final() || o.undo == undone),
		// The attacher detaches after any error, and a raw block stage leaves nothing to see.
		NoTeardownDue: heard.Final() && o.Method.Node && (o.undo == undone || !s.Path.Mounted),
	})) // the journal reports its own failures, and the stored intent is on the safe side
}

// unfinished reports whether a failed call leaves work under way or something to undo.
func (o *operation) unfinished(s guard.State) bool {
	// Only the intent shows that an empty target was left by our own undo.
	ours := o.Method.Subject == method.Publish && o.Request.StagingPath == "" && s.Path.Evidence && s.Path.Content == mounts.Empty
	removing := o.known.AnyLiving(s.Record.Removing)
	return s.InDoubt || removing || o.undo == undoUnconfirmed || guard.OpenFirst(s) && (guard.Leftover(s) || guard.MountPending(s) || ours || !s.Path.Evidence)
}

// recordFailedTeardown notes an OK that the caller did not hear, also for a mount that
// has no record. The driver may refuse the repeat, since it has nothing left to do (G3).
func (o *operation) recordFailedTeardown(own policy.Code) {
	if o.Method.Node && own == policy.Code_OK {
		o.apply(journal.TeardownFailed{Softened: true})
	} else {
		o.applyToAll(o.known.Records(), journal.TeardownFailed{})
	}
}

// recordRemoval drops the records of what a teardown or a delete has ended.
func (o *operation) recordRemoval() {
	records := o.known.Records()
	if o.Method.Name == policy.DeleteVolume {
		o.core.Book.Supersede(journal.Key{Subject: method.Attach, Volume: o.Request.VolumeId})
		records = o.known.RecordsOf(o.Request.VolumeId, method.Attach)
	}
	var commit journal.Commit
	for _, r := range records {
		commit = o.forget(r.Key)
	}
	o.awaitBriefly(commit)
}

func (o *operation) forget(key journal.Key) journal.Commit {
	o.core.stageRequests.drop(key)
	o.core.lastErrors.drop(key)
	return o.core.Book.Apply(key, journal.TornDown{StillRemoving: o.known.AnyLiving(o.core.Book.Get(key).Removing)})
}

// recordCreateEnd forgets a create whose caller has heard how it ended, and
// reports what was created if no caller has.
func (o *operation) recordCreateEnd(result wire.Result, heard bool) {
	if o.Method.Creates == "" {
		return
	}
	c, known := o.creation, o.known.Recorded()
	// A final error does not end the report of what an earlier call created.
	ended := result.OK() || known.Final(result.Code()) && known.Record.CreatedID == ""
	switch {
	case c.reached && heard && ended, c.opened && !c.reached:
		o.apply(journal.CreateEnded{})
	case c.id != "" && c.id != known.Record.CreatedID:
		o.apply(journal.CreateUnclaimed{ID: c.id})
		o.enforced("unclaimed", "G3", fmt.Sprintf("the driver created %s %q as %q, and no caller has heard that ID; "+
			"unless a caller asks again, delete it at the storage backend", o.Method.Creates, o.Request.Name, c.id))
	}
}

// forgetUnclaimed ends the report of what a delete has removed.
func (o *operation) forgetUnclaimed() {
	id := cmp.Or(o.Request.VolumeId, o.Request.SnapshotId)
	for _, r := range o.core.Book.Volume("") {
		if r.CreatedID == id && r.Subject == o.Method.Deletes {
			o.core.Book.Apply(r.Key, journal.CreateEnded{})
		}
	}
}

// awaitLease delays the OK of a stage or a publish while a first intent for it may be on
// disk. After a crash the live mount would pass for a leftover, and be undone (G4).
// That goes for every OK, whether the driver, a policy or a joined call gave it.
func (o *operation) awaitLease(ctx context.Context, result wire.Result) wire.Result {
	if !result.OK() || !o.Method.SetsUp() || !o.Method.Node || o.core.Route != nil {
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
