package operation

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// recordTeardown marks the records that a teardown is about to be sent for.
// settle notes how it ended. node, if set, is the node ID that it is sent under.
func (o *operation) recordTeardown(instance wire.InstanceID, node string) (settle func(wire.Result)) {
	if !o.Method.Teardown() {
		return func(wire.Result) {}
	}
	records := o.records()
	if node != "" && node != o.key.Place {
		records = slices.DeleteFunc(o.core.recordsOf(o.key.Volume, method.Attach), func(r journal.Record) bool {
			return r.Place != node && r.AttachedAs != node
		})
	}
	commit, removed := o.core.recordRemoving(records, instance)
	_ = commit.Wait(teardownWriteTimeout) // the journal reports its own failures
	return func(result wire.Result) {
		removed(result)
		settled := result.OK() || o.Method.Subject == method.Attach && result.Delivery == policy.Delivery_ANSWERED && result.Code().Final()
		for _, r := range records {
			if settled {
				o.core.Book.Note(r.Key, func(r *journal.Record) { r.Doubts = without(r.Doubts, instance) })
			}
			if result.OK() && node == r.Place && node != o.key.Place {
				o.core.forget(r.Key)
			}
		}
	}
}

// recordRemoving stores that an instance is about to be sent a teardown or an
// undo. Its work can outlast a crash: until it is settled, the mount proves
// nothing (G5), and no other instance may set up what it would then remove.
func (c *Core) recordRemoving(records []journal.Record, instance wire.InstanceID) (commit journal.Commit, settle func(wire.Result)) {
	for _, r := range records {
		commit = c.Book.Write(r.Key, func(r *journal.Record) {
			r.Success.Closing, r.Removing = !r.Success.IsZero(), append(slices.Clone(r.Removing), instance)
		})
	}
	return commit, func(result wire.Result) {
		for _, r := range records {
			c.Book.Note(r.Key, func(r *journal.Record) {
				switch at := slices.Index(r.Removing, instance); {
				case result.Delivery == policy.Delivery_LOST:
					r.Removing = append(without(r.Removing, instance), instance)
				case result.OK() || result.Delivery == policy.Delivery_ANSWERED && result.Code().Final():
					r.Removing = without(r.Removing, instance)
				case at >= 0: // An earlier one that was lost keeps its own entry.
					r.Removing = slices.Delete(slices.Clone(r.Removing), at, at+1)
				}
			})
		}
	}
}

// recordRemoval drops the records of what a teardown or a delete has ended.
func (o *operation) recordRemoval() {
	records := o.records()
	if o.Method.Name == policy.DeleteVolume {
		records = o.core.recordsOf(o.request.VolumeId, method.Attach)
	}
	var commit journal.Commit
	for _, r := range records {
		commit = o.core.forget(r.Key)
	}
	_ = commit.Wait(teardownWriteTimeout) // the journal reports its own failures
}

// recordFailedTeardown stores that one was sent, without waiting for the disk.
func (o *operation) recordFailedTeardown() {
	for _, r := range o.records() {
		o.core.Book.Write(r.Key, func(*journal.Record) {})
	}
}

// forget deletes a record, unless an unordered attempt is using it or a teardown
// may still be running.
func (c *Core) forget(key journal.Key) journal.Commit {
	c.stages.drop(key)
	if len(c.living(c.Book.Get(key).Removing)) > 0 {
		return c.Book.Write(key, func(r *journal.Record) { *r = journal.Record{Key: key, Open: r.Open, Removing: r.Removing} })
	}
	c.Book.Note(key, func(r *journal.Record) {
		r.Intent.First, r.Success, r.LeftMount = false, journal.Success{}, false
	})
	return c.Book.Delete(key, func(r journal.Record) bool { return len(r.Open) == 0 })
}
