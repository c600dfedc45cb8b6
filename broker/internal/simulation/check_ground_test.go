package simulation

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// The rules in this file are G13: suspicion holds a path for a while, and proof and orders for as long as they are given.

const (
	mostHolds        = 3
	longestSuspicion = time.Minute
	// inARow is the gap after which a call starts a new row. Callers repeat well within it.
	inARow = 10 * time.Minute
)

type holdKey struct {
	method, volume, target string
	key                    journal.Key
}

func holdKeyOf(r request) holdKey { return holdKey{r.method.Name, r.volume, r.target, r.key()} }

// holdCount is a row of calls that were kept from the driver's outcome on suspicion alone. Its duty is the latest one's.
type holdCount struct {
	duty
	calls int
	since time.Duration
	last  *op
}

// firm reports whether the decision has proof or is an order. No profile gives orders.
func (d decided) firm() bool {
	ground := d.decision.GetGround()
	return ground == policy.Ground_PROOF || ground == policy.Ground_ORDER && !d.profiled
}

func (d decided) undoes() bool { return d.decision.GetUndo() || d.decision.GetFail() != nil }

// checkUndoGround counts an undo that rests on suspicion alone.
func (c *checker) checkUndoGround(undo *rpc) {
	o := undo.owner
	asked := slices.DeleteFunc(slices.Clone(o.decisions), func(d decided) bool { return !d.undoes() })
	if len(asked) > 0 && !slices.ContainsFunc(asked, decided.firm) {
		c.countHold(holdKeyOf(o.request), o, asked[0].at, "undone")
	}
}

// checkGround counts a refusal or a failed OK that rests on suspicion, and ends a row with a success or a teardown.
func (c *checker) checkGround(o *op, e replied) {
	r := o.request
	if !r.method.Changes() {
		return
	}
	c.checkFirmFail(o, e)
	c.checkFailedUndo(o)
	if e.code == codes.OK || o.succeeded() && !strings.Contains(e.message, "policy-") {
		c.endRows(r)
	}
	for _, d := range o.decisions {
		if !strings.Contains(e.message, d.stamp) {
			continue
		}
		if d.firm() {
			continue
		}
		if c.countHold(holdKeyOf(r), o, d.at, "refused"); r.method.SetsUp() && strings.Contains(r.target, "/per-alloc/") {
			c.fail("G13", "op %d is refused on suspicion, and Nomad will not repeat it", o.op)
		}
	}
}

// checkFailedUndo counts the calls that never reach the driver because an undo fails. Unless that was ordered, it is suspicion.
func (c *checker) checkFailedUndo(o *op) {
	undo, k := o.lastUndo(), holdKeyOf(o.request)
	k.method = "undo"
	ordered := func(d decided) bool { return d.undoes() && d.firm() && d.decision.GetGround() == policy.Ground_ORDER }
	switch {
	case slices.ContainsFunc(o.rpcs, func(r *rpc) bool { return r.undo() && r.ok() }), slices.ContainsFunc(o.decisions, ordered):
		delete(c.holds, k)
	case undo != nil && o.last() == nil && !o.unreached && !o.callerLeft:
		c.countHold(k, o, undo.at, "kept from the driver by an undo that fails, and so")
	}
}

func (c *checker) endRows(r request) {
	for k := range c.holds {
		if k == holdKeyOf(r) || (r.method.Teardown() || k.method == "undo") && k.volume == r.volume && k.key == r.key() {
			delete(c.holds, k)
		}
	}
}

func (c *checker) countHold(k holdKey, o *op, decidedAt time.Duration, how string) {
	h := c.holds[k]
	if h == nil || c.now-h.at > inARow-time.Second {
		h = &holdCount{since: c.now}
		c.holds[k] = h
	}
	if h.last == o {
		return
	}
	// Calls that run side by side are each judged before the other counts.
	if h.last == nil || h.at < decidedAt {
		h.calls++
	}
	h.at, h.last = decidedAt, o
	switch {
	case h.calls > mostHolds:
		c.fail("G13", "op %d is call %d in a row that is %s on suspicion", o.op, h.calls, how)
	case decidedAt-h.since > longestSuspicion:
		c.fail("G13", "op %d is %s on a suspicion that began %s ago", o.op, how, decidedAt-h.since)
	case h.calls == mostHolds:
		c.reached["three calls held on suspicion"] = true
	}
}

// binding reports whether the broker has no choice but to carry out the decision: it has proof, is an order,
// or is the first suspicion of this volume.
func (c *checker) binding(o *op, d decided) bool {
	return !o.reconfigured && (d.firm() || d.firstSuspicion && !c.volume(o.request.volume).nomad && c.now-d.at < longestSuspicion)
}

// checkFirmReject keeps a call from the driver that was rejected on such a ground.
func (c *checker) checkFirmReject(r *rpc) {
	o := r.owner
	if !r.request.method.Changes() || len(o.rpcs) > 0 || len(o.decisions) == 0 {
		return
	}
	for _, d := range o.decisions {
		// With a restage, the rejection stands only if that fails.
		if d.phase == policy.Phase_BEFORE && d.decision.GetReject() != nil && !d.decision.GetRestage() && d.wellFormed && c.binding(o, d) {
			c.fail("G13", "rpc %d is sent, though %s rejected its call, and not on a suspicion that has run out", r.rpc, d.policy)
		}
	}
}

// checkFirmFail keeps an OK from its caller that was failed on such a ground.
func (c *checker) checkFirmFail(o *op, e replied) {
	if last := o.last(); last == nil || !o.succeeded() || e.code != codes.OK || o.unreached {
		return
	}
	for _, d := range o.decisions {
		final := d.decision.GetAwaitMountMs() == 0 && d.index > o.last().sentAt
		if final && d.decision.GetFail() != nil && d.wellFormed && c.binding(o, d) {
			c.fail("G13", "op %d ends OK, though %s failed it, and not on a suspicion that has run out", o.op, d.policy)
		}
	}
}
