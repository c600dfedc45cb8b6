package cases

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

// maxTimes bounds the repeats of one call.
const maxTimes = 10_000

// callKeys belong to one call, and so stand inside calls in a sequence.
func callKeys() []string {
	return []string{"request", "facts", "answers", "watch", "expect", "bypassed", "bypassAll"}
}

// Calls returns the case's calls in order.
func (c *Case) Calls() []*Case { return append([]*Case{c}, c.Then...) }

// readSequence makes the first of the calls the case's own, and the others its Then.
func (c *Case) readSequence(keys map[string]*yamldoc.Node) {
	for _, key := range callKeys() {
		if keys[key] != nil {
			keys[key].Problem("stands beside calls; move it into the call that it is for")
		}
	}
	items, common := keys["calls"].Items(), *c
	if !slices.ContainsFunc(items, func(n *yamldoc.Node) bool { return n.Get("expect") != nil }) {
		keys["calls"].Problem("expects nothing, so it could not fail; list the calls, and give at least one of them an expect")
	}
	for i, n := range items {
		call := c
		if i > 0 {
			call = new(common)
			c.Then = append(c.Then, call)
		}
		own := n.Fields(append(callKeys(), "call", "deadline", "after", "times", "every")...)
		if own["call"] == nil {
			own["call"] = keys["call"]
		}
		if own["expect"].Get("invalid") != nil {
			own["expect"].Get("invalid").Problem("is about loading the policy, not about a call; give it a case of its own")
		}
		call.node, call.Position, call.Deadline = n, i+1, durationOr(own["deadline"], common.Deadline)
		call.After, call.Every = durationOr(own["after"], 0), durationOr(own["every"], 0)
		if times, ok := own["times"].Int(); ok && (times < 1 || times > maxTimes) {
			own["times"].Problem("is out of range; write a number from 1 to %d", maxTimes)
		} else if ok {
			call.Times = int(times)
		}
		if i == 0 && own["after"] != nil {
			own["after"].Problem("counts from the call before, and this is the first; remove it")
		}
		call.readCall(own)
	}
}

// CallLine is the line on which the call stands.
func (c *Case) CallLine() int { return c.node.Line() }

// dropPast refuses the facts that the earlier calls of a sequence have settled.
func (c *Case) dropPast(keys map[string]*yamldoc.Node) {
	for _, key := range []string{"history", "lastSuccess", "lastRequest", "pinned", "lastAttempt", "suspected", "staged", "livePublishes", "attachments", "now"} {
		if c.Position > 1 && keys[key] != nil {
			keys[key].Problem("follows from the earlier calls; state it only in the first call of a case")
			delete(keys, key)
		}
	}
}
