package operation

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// recordTeardown marks the records that a teardown is about to be sent for.
// settle notes how it ended. node, if set, is the node ID that it is sent under.
func (o *operation) recordTeardown(instance wire.InstanceID, node string) (settle func(wire.Result)) {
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

// recordFailedTeardown notes an OK that the caller did not hear, also for a mount that
// has no record. The driver may refuse the repeat, since it has nothing left to do (G3).
func (o *operation) recordFailedTeardown(own policy.Code) {
	if o.Method.Node && own == policy.Code_OK {
		o.apply(journal.TeardownFailed{Softened: true})
	} else {
		o.applyToAll(o.known.Records(), journal.TeardownFailed{})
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

func (o *operation) applyToAll(records []journal.Record, t journal.Transition) (last journal.Commit) {
	for _, r := range records {
		last = o.core.Book.Apply(r.Key, t)
	}
	return last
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
	o.core.stages.drop(key)
	o.core.lastErrors.drop(key)
	return o.core.Book.Apply(key, journal.TornDown{StillRemoving: o.known.AnyLiving(o.core.Book.Get(key).Removing)})
}
