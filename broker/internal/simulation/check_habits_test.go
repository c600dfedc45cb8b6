package simulation

import (
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/plugins/policy"
)

// The rules in this file are the parts of G3 and G4 that leave room for what real drivers and callers do.

// checkBareTarget is G3: kubelet deletes a bare target only after a final code.
func (c *checker) checkBareTarget(o *op, e replied) {
	last, t := o.last(), c.thing(o.request.key())
	if last == nil || !last.request.is(publish) || last.request.block || !last.end.answered || last.ok() || !final(last.end.code) {
		return
	}
	settled := len(t.doubts) == 0 && len(t.closing) == 0 && len(last.stored.Doubts)+len(last.stored.Removing) == 0 && !c.crossed(last)
	neverSucceeded := len(t.succeeded) == 0 && last.stored.Success.IsZero() && !c.disk.troubled(o.began)
	if undo := o.lastUndo(); !c.evidence(o) || !settled || !neverSucceeded || o.since.notBare || undo != nil && (!undo.end.answered || !final(undo.end.code)) {
		return
	}
	if c.reached["a bare target"] = true; !final(e.code) {
		c.fail("G3", "op %d gets %s for the driver's final %s, and its bare target is left", o.op, e.code, last.end.code)
	}
}

// noteLateMount is G3 for an OK that a policy has failed for want of a mount, and
// notes that the mount may yet come.
func (c *checker) noteLateMount(o *op, e replied) {
	last, k := o.last(), o.request.key()
	if last == nil || !last.ok() || !last.request.method.SetsUp() || e.code == codes.OK || !last.firstOnDisk || !o.enforced || !c.evidence(o) {
		return
	}
	// A policy that awaits the mount is asked twice, and asks again only if it still sees none.
	awaits := slices.DeleteFunc(slices.Clone(o.decisions), func(d decided) bool { return d.decision.GetAwaitMountMs() == 0 || d.decision.GetFail() == nil })
	stillNone := len(awaits) > 1 && slices.ContainsFunc(awaits[:len(awaits)-1], func(d decided) bool { return d.policy == awaits[len(awaits)-1].policy })
	if !stillNone || o.request.is(publish) && o.since.absent || c.disk.troubled(o.began) {
		return
	}
	c.thing(k).lateMount = &duty{at: c.now}
	if final(e.code) {
		c.fail("G3", "op %d gets the final %s while the mount of the driver's OK may yet come", o.op, e.code)
	}
}

// checkSpared is G4 for the mounts that an undo must leave.
func (c *checker) checkSpared(undo *rpc) {
	o := undo.owner
	if c.thing(undo.key).wasMount && o.request.staging == "" {
		c.reached["an undo on a target from an earlier boot"] = true
	}
	switch {
	case o.since.unmounted:
	case o.last() == nil && c.thing(undo.key).lateMount != nil:
		c.fail("G4", "rpc %d undoes a late mount before the next call has judged it", undo.rpc)
	case undo.request.is(unpublish) && c.volume(undo.key.Volume).nomad && o.callerLeft && o.leftAt < c.now:
		if c.reached["an undo while Nomad's agent is away"] = true; o.agentBack {
			c.fail("G4", "rpc %d undoes a mount that a Nomad task may have started on", undo.rpc)
		}
	}
}

// noteNewAgent is G4 for the answer to NodeGetInfo, after which a Nomad agent starts tasks on whatever is mounted.
func (c *checker) noteNewAgent(o *op, e replied) {
	if !o.request.is(policy.NodeGetInfo) || e.code != codes.OK {
		return
	}
	for _, running := range c.running {
		running.agentBack = running.agentBack || running.began < o.began
	}
	for _, r := range c.open {
		if r.request.is(unpublish) && r.owner.request.is(publish) && c.volume(r.key.Volume).nomad && r.at < o.began {
			c.fail("G4", "op %d lets a Nomad agent start while rpc %d undoes a mount", o.op, r.rpc)
		}
	}
}

// noteSpared records that a history has put checkSpared to the test.
func (c *checker) noteSpared(r *rpc) {
	o, mounted := r.owner, c.places[r.key.Location].mounted
	if mounted && c.thing(r.key).lateMount != nil {
		c.reached["a late mount that is spared"] = true
	}
	if mounted && r.request.is(publish) && r.first && r.end.answered && !r.ok() && o.callerLeft && o.agentBack && c.volume(r.key.Volume).nomad {
		c.reached["a mount left to a Nomad task"] = true
	}
}

// checkStageUnused is G4 for a stage that the broker repeats.
func (c *checker) checkStageUnused(r *rpc) {
	if !r.request.is(stage) || !r.owner.request.is(publish) {
		return
	}
	if !r.owner.stageUnused {
		c.fail("G4", "rpc %d repeats a stage that is alive, holds a block device or serves a pod", r.rpc)
	}
	if c.places[r.key.Location].stale {
		c.reached["a restage of a dead mount"] = true
	}
}

// stageUnused reports whether the publish's stage may be repeated. The broker
// knows of the publishes that it has a success for.
func (c *checker) stageUnused(r request) bool {
	v := c.volume(r.volume)
	for pod := range pods {
		other := r
		other.target = v.target(pod)
		if p := c.places[other.target]; p.mounted && !p.stale && c.thing(other.key()).success != nil {
			return false
		}
	}
	staged := c.places[v.staging()]
	return !staged.mounted || staged.stale && (v.fuse || v.memory)
}
