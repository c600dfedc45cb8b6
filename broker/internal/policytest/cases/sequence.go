package cases

import (
	"cmp"
	"slices"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/internal/slice"
)

// maxTimes bounds the repeats of one call.
const maxTimes = 10_000

// Calls returns the case's calls in order.
func (c *Case) Calls() []*Case { return append([]*Case{c}, c.Then...) }

// CallLine is the line on which the call stands.
func (c *Case) CallLine() int { return c.node.Line() }

// timingKeys stand only in the calls of a sequence.
func (c *Case) timingKeys() []key {
	return []key{declare("after", &c.After, duration), declare("times", &c.Times, times), declare("every", &c.Every, duration), c.deadline()}
}

var times = number.checked(func(n *yamldoc.Node, times int64) {
	if times < 1 || times > maxTimes {
		n.Problem("is out of range; write a number from 1 to %d", maxTimes)
	}
})

// readSequence makes the first of the calls the case's own, and the others its Then.
func (c *Case) readSequence(found entries) {
	for _, name := range names(c.callKeys()) {
		if found[name] != nil {
			found[name].Problem("stands beside calls; move it into the call that it is for")
		}
	}
	items, common := found["calls"].Items(), *c
	if !slices.ContainsFunc(items, func(n *yamldoc.Node) bool { return n.Get("expect") != nil }) {
		found["calls"].Problem("expects nothing, so it could not fail; list the calls, and give at least one of them an expect")
	}
	for i, n := range items {
		next := c
		if i > 0 {
			next = new(common)
			c.Then = append(c.Then, next)
		}
		own := n.Fields(slices.Concat(names(c.callKeys()), []string{"call"}, names(c.timingKeys()))...)
		own["call"] = cmp.Or(own["call"], found["call"])
		if invalid := own["expect"].Get("invalid"); invalid != nil {
			invalid.Problem("is about loading the policy, not about a call; give it a case of its own")
		}
		if i == 0 && own["after"] != nil {
			own["after"].Problem("counts from the call before, and this is the first; remove it")
		}
		next.node, next.Position = n, i+1
		readEntries(own, next.timingKeys())
		next.readCall(own)
	}
}

// Write returns the case as a sequence, without the values that are zero.
func (c *Case) Write() *yaml.Node {
	calls := slice.Map(c.Calls(), func(next *Case) *yaml.Node {
		return writeKeys(slices.Concat([]key{declare("call", &next.Method.Name, methodName)}, next.timingKeys(), next.callKeys()))
	})
	n := writeKeys(append([]key{declare("name", &c.Name, text)}, c.sharedKeys("")...))
	csiyaml.Set(n, "calls", csiyaml.List(calls...))
	return n
}
