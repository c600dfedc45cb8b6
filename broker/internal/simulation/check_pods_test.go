package simulation

import (
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
)

// The rules in this file go by the truth alone, whatever the broker has seen or stored.

// podView is the pod of a target, as the history shows it.
type podView struct {
	// runsOn is the RPC that made the mount which its running container has.
	runsOn rpcID
	// startedAt is when its newest container started, or 0 if its directory shows none.
	startedAt time.Duration
	// wroteAt is when it first had its volume to write to, or 0 if there is no data that it wants.
	wroteAt time.Duration
}

func (c *checker) pod(target string) *podView {
	if c.pods[target] == nil {
		c.pods[target] = &podView{}
	}
	return c.pods[target]
}

func (c *checker) podEvent(e podEvent) {
	switch p, at := c.pod(e.target), c.places[e.target]; e.what {
	case containerStarts:
		p.runsOn, p.startedAt = at.by, c.now
		if at.mounted && p.wroteAt == 0 {
			p.wroteAt = c.now
		}
		if at.mounted && c.rpcs[at.by] == nil {
			c.reached["a pod on a mount that passed the broker by"] = true
		}
	case podStops:
		p.runsOn, p.wroteAt = 0, 0
	case podRemoved:
		p.startedAt = 0
	}
}

// checkUnused keeps an undo from the mount of a running pod, and from the stage under it. A
// container that starts once the undo is on its way is beyond any broker.
func (c *checker) checkUnused(undo *rpc) {
	v := c.volume(undo.key.Volume)
	for n := range pods {
		p, at := c.pod(v.target(n)), c.places[v.target(n)]
		rests := undo.key.Location == v.target(n) || undo.key.Subject == method.Stage && at.bound
		if rests && at.mounted && p.runsOn == at.by && p.startedAt < c.now {
			c.fail(liveMount, "rpc %d undoes %s, which the running pod of %s uses", undo.rpc, undo.key.Location, v.target(n))
		}
	}
}

// wiped keeps an undo from deleting what a pod has written.
func (c *checker) wiped(e wiped) {
	p := c.pod(e.target)
	if r := c.rpcs[e.by]; r != nil && r.undo() && p.wroteAt != 0 && p.wroteAt < r.at {
		c.fail(podData, "rpc %d, which no caller asked for, deleted what the pod wrote to %s", e.by, e.target)
	}
	p.wroteAt = 0
}

// noteKept records that a history has put these rules to the test.
func (c *checker) noteKept(r *rpc) {
	p, at := c.pod(r.key.Location), c.places[r.key.Location]
	if !r.request.is(publish) || !at.mounted || !c.evidence(r.owner) {
		return
	}
	if p.runsOn == at.by && c.rpcs[at.by] == nil && r.stored.Intent.First {
		c.reached["an open intent over a running pod's mount"] = true
	}
	if v := c.volume(r.key.Volume); v.inline && !v.memory && p.wroteAt != 0 && at.by == r.rpc && !r.ok() {
		c.reached["a failed publish of an inline volume with data"] = true
	}
}
