package operation

import (
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/state/journal"
)

// currentState returns the state of a stage or a publish, once the record has caught up
// with what has become of its mount past the broker. A restage is for just such a record.
func (o *operation) currentState() guard.State {
	s := o.known.State()
	if take := o.take(); take != nil && o.attempt <= 1 && o.purpose != "restage" && guard.PassedBy(s) {
		take.PassedBy()
	}
	if o.purpose == "restage" || !guard.MountLost(s) {
		return s
	}
	// A running pod keeps its own bind of a target that is gone, so only a stage can be seen to be unused.
	unused := o.Method.Subject == method.Stage && !s.Path.Mounted && s.Path.Content == mounts.Empty && !o.known.StateForUndo().Published
	if o.apply(journal.MountLost{Seen: guard.MarkOf(s.Path), Unused: unused}); unused {
		o.core.stages.drop(o.known.Key)
	}
	return o.known.State()
}

// noteSeen records what the latest attempt has left, once the policies have judged it.
func (o *operation) noteSeen() {
	if unseen := o.unseen; unseen && o.SeesMounts && o.Method.Node && !o.known.Recorded().InDoubt {
		at := o.known.Look(o.known.Key.Location)
		o.marked = at.Evidence
		if o.apply(journal.Saw{Mark: guard.MarkOf(at)}); evidence.IsFuse(at) {
			o.apply(journal.SawFuse{})
		}
	}
	o.unseen = false
}
