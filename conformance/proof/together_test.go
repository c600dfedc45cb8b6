//go:build long

package proof

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/policies"
)

// cannotList is the flag of a driver for which attachments acts.
const cannotList = "--without=LIST_VOLUMES,LIST_VOLUMES_PUBLISHED_NODES"

// allBuiltins returns an entry for each built-in, with settings under which it acts.
// The first rule of errors is unsafe on purpose: only G5 stands in its way.
func allBuiltins() []string {
	settings := map[string]string{
		"retry":       "backoff: 5ms",
		"republish":   "onFailure: succeed, minInterval: 10ms",
		"nodeid":      `aliases: [{from: "^zone/(.+)$", to: "$1"}], gone: {codes: [NotFound], message: "machine is gone"}`,
		"attachments": "reassertEvery: 1ms",
		"attachlimit": "max: 5",
		"errors": `rules: [{methods: [NodeStageVolume, NodePublishVolume, NodeUnpublishVolume, NodeUnstageVolume], ` +
			`message: "on cue", to: OK}, {methods: [CreateVolume], codes: [Internal], to: Unavailable}]`,
		"health": "every: 1s, evict: true, after: 0s",
		"hold":   "codes: [Internal], for: 1s",
		"limits": "concurrency: 4, perNode: 2",
	}
	var entries []string
	for _, name := range policies.Names() {
		entries = append(entries, fmt.Sprintf("{use: %s, settings: {%s}}", name, settings[name]))
	}
	return entries
}

func (n *node) roughLoad(seed uint64) *load {
	n.t.Helper()
	n.connect()
	lasting := []cue.Cue{{Fault: cue.TrustMount}, {Fault: cue.IgnoreReadonly, Times: 1}}
	return n.startLoad(traffic{beforeStep: n.randomFaults(seed, lasting...), fickle: true, rude: true, readonly: true})
}

func TestAllBuiltInsTogetherKeepTheGuarantees(t *testing.T) {
	t.Parallel()
	orders := [][]string{allBuiltins(), allBuiltins(), allBuiltins(), allBuiltins()}
	slices.Reverse(orders[1])
	for seed, order := range orders[2:] {
		rand.New(rand.NewPCG(uint64(seed), 0)).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	}
	for seed, order := range orders {
		t.Run(fmt.Sprint("order-", seed), func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.startDriver(harness.DriverSpec{Flags: []string{cannotList}})
			n.startBroker(verbose(order...))
			n.must(n.broker.Validate(n.ctx))
			l := n.roughLoad(uint64(seed))
			n.wait("the volumes", func() bool { return l.begun.Load() >= 36 })
			n.expectNone(l.finish(nil, ordered))
			n.expectNone(n.leaks("vol-v35", "v36"))
			metrics := n.metrics()
			for _, name := range []string{"retry", "rollback", "readonly", "republish", "attachments", "errors", "deadline", "limits"} {
				if !hasLine(metrics, "csiward_decisions_total{", `mode="enforce"`, `policy="`+name+`"`) {
					t.Errorf("%s never acted", name)
				}
			}
			if !hasLine(metrics, "csiward_guard_refusals_total{", `guarantee="G5"`) {
				t.Error("G5 never had to refuse an OK")
			}
			var total tally
			total.add(l)
			t.Log(&total)
		})
	}
}

func TestWithoutTheBrokerTheSameLoadDoesHarm(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{Flags: []string{cannotList}})
	l := n.roughLoad(0)
	// Which harms a run meets depends on timing, so it goes on until it has met them all.
	for _, harm := range []string{"half-made volume", "READER_ONLY, wrote", caller.ErrTerminating.Error()} {
		n.wait(harm, func() bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			return hasLine(strings.Join(l.harms, "\n"), harm)
		})
	}
	n.wait("conflicting calls to overlap", func() bool { return len(evidence{received: n.received()}.check(ordered)) > 0 })
	if harms := l.finish(nil); !hasLine(strings.Join(harms, "\n"), "a mount leaked") {
		t.Errorf("a pod could not end, and yet no leaked mount is among %q", harms)
	}
}

// hasLine reports whether one line of the text holds all the parts.
func hasLine(text string, parts ...string) bool {
	for line := range strings.Lines(text) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return true
		}
	}
	return false
}
