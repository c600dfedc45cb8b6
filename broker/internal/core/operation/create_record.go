package operation

import (
	"cmp"
	"fmt"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// creation is what the attempts of a create have come to.
type creation struct {
	// opened is set if this operation made the record, and reached once the driver got one of its attempts.
	opened, reached bool
	// id is that of the driver's OK, whatever the policies made of it.
	id string
}

// recordCreate journals a create before it is sent (G3). settle notes how the attempt ended.
func (o *operation) recordCreate() (settle func(wire.Result)) {
	o.creation.opened = o.creation.opened || !o.known.Record().Exists()
	o.awaitBriefly(o.apply(journal.CreateSent{}))
	return func(result wire.Result) {
		o.creation.reached = o.creation.reached || result.Delivery != policy.Delivery_UNSENT
		if result.OK() {
			o.creation.id = call.CreatedID(o.Method, result.Body)
		}
	}
}

// recordCreateEnd forgets a create whose caller has heard how it ended, and
// reports what was created if no caller has.
func (o *operation) recordCreateEnd(told wire.Result, heard bool) {
	c, known := o.creation, o.known.Recorded()
	// A final error does not end the report of what an earlier call created.
	ended := told.OK() || known.Final(told.Code()) && known.Record.CreatedID == ""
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

// Unclaimed returns what the driver has created and no caller knows of.
func (c *Core) Unclaimed() []evidence.Unclaimed { return c.evidence(Setup{}).Unclaimed() }
