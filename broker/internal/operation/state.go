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

// recorded is the state as far as the journal tells it, without a look at the path.
func (o *operation) recorded() guard.State {
	s := guard.State{Method: o.Method, Request: o.request, Now: time.Now()}
	if o.Method.Subject == "" {
		return s
	}
	s.Record = o.core.Book.Get(o.key)
	s.InDoubt = o.core.inDoubt(s.Record)
	if o.fromEveryNode() {
		s.InDoubt = slices.ContainsFunc(o.records(), o.core.inDoubt)
	}
	if o.Method.Node {
		s.Taken = slices.ContainsFunc(o.core.Book.Rivals(o.key), func(r journal.Record) bool {
			return !r.Success.IsZero() || o.core.inDoubt(r)
		})
	}
	return s
}

// state adds what is at the path now.
func (o *operation) state() guard.State {
	s := o.recorded()
	if o.Method.Subject == "" || !o.Method.Node {
		return s
	}
	s.Place = o.look(o.key.Place)
	if o.Method.Subject == method.Stage {
		s.Published = o.published(o.key.Place, s.Place)
	}
	return s
}

// stateForHistory spares a repeat the look, which could not change its history.
func (o *operation) stateForHistory() guard.State {
	if s := o.recorded(); !s.Record.Success.IsZero() {
		return s
	}
	return o.state()
}

func (o *operation) historyOf(s guard.State) policy.History {
	history := guard.History(s)
	if history == policy.History_FIRST && o.unjournaled {
		return policy.History_HISTORY_UNKNOWN
	}
	return history
}

// records returns the records that the call is about: one, or for a detach
// from every node all the volume's attachments.
func (o *operation) records() []journal.Record {
	if o.fromEveryNode() {
		return o.core.recordsOf(o.key.Volume, method.Attach)
	}
	if r := o.core.Book.Get(o.key); r.Exists() {
		return []journal.Record{r}
	}
	return nil
}

func (o *operation) fromEveryNode() bool {
	return o.Method.Subject == method.Attach && o.key.Place == ""
}

func (c *Core) recordsOf(volume string, subject method.Subject) []journal.Record {
	return slices.DeleteFunc(c.Book.Volume(volume), func(r journal.Record) bool { return r.Subject != subject })
}

func (c *Core) inDoubt(r journal.Record) bool { return len(r.Open) > 0 || len(c.living(r.Doubts)) > 0 }

func (c *Core) living(instances []wire.InstanceID) []wire.InstanceID {
	return slices.DeleteFunc(slices.Clone(instances), c.Instances.Gone)
}

func (o *operation) look(path string) mounts.Place { return o.core.look(o.Setup, path) }

func (c *Core) look(setup Setup, path string) mounts.Place {
	if !setup.SeesMounts {
		return mounts.Place{Why: "seesMounts is not set"}
	}
	return c.Mounts.Look(path)
}

// publishesOf returns the recorded publishes of the call's volume that may use the stage.
func (o *operation) publishesOf(stagingPath string) []journal.Record {
	return slices.DeleteFunc(o.core.recordsOf(o.request.VolumeId, method.Publish), func(r journal.Record) bool {
		return r.StagingPath != "" && r.StagingPath != filepath.Clean(stagingPath)
	})
}

// published reports whether the stage may have a live publish: a recorded one,
// or one that only the mount table knows of.
func (o *operation) published(stagingPath string, stage mounts.Place) bool {
	return slices.ContainsFunc(o.publishesOf(stagingPath), func(r journal.Record) bool {
		target := o.look(r.Place)
		return target.Mounted || o.core.inDoubt(r) || !target.Evidence && !target.NoParent && !r.Success.IsZero()
	}) || stage.Mounted && o.core.Mounts.BoundElsewhere(stage)
}

// route keeps the volume with the instances that may be working on it.
func (o *operation) route() wire.Route {
	route := wire.Route{Volume: o.Request.VolumeId, Prefer: o.preferred()}
	if o.Method.Name == policy.CreateVolume {
		route.Volume = o.Request.Name
	}
	for _, r := range o.core.Book.Volume(o.Request.VolumeId) {
		route.Doubts = append(route.Doubts, o.core.living(slices.Concat(r.Doubts, r.Removing))...)
	}
	return route
}

// preferred is the instance that a sticky volume stays with, if any.
func (o *operation) preferred() (id wire.InstanceID) {
	if !o.Sticky {
		return ""
	}
	if own := o.core.Book.Get(o.key).Success.Instance; o.Method.Node && own != "" && !o.core.Instances.Gone(own) {
		return own
	}
	for _, r := range o.core.Book.Volume(o.Request.VolumeId) {
		// The stage's instance comes first: it runs the daemon that the publishes use.
		if holder := r.Success.Instance; r.Subject != method.Attach && holder != "" &&
			(id == "" || r.Subject == method.Stage) && !o.core.Instances.Gone(holder) {
			id = holder
		}
	}
	return id
}
