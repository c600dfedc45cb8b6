package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// setup is a config file.
type setup struct {
	blind, sticky bool
	uses          []use
}

// use is a built-in with its settings or, with no name, a hostile policy.
type use struct {
	builtin, settings string
	hostile           script
	grants            []policy.Grant
	observe, skip     bool
	// profiled is set if a profile brought it.
	profiled bool
	// nodeOnly limits a hostile policy to stages and publishes, for which its script is well-formed.
	nodeOnly bool
	// keeps is set for a hostile policy that refuses every delete.
	keeps bool
}

// script holds the decisions that a hostile policy makes in turn at each moment.
// A nil decision is a hang that ends in an error.
type script [3][]*policy.Decision

type bypass struct {
	all            bool
	policy, volume string
}

func (b bypass) covers(policyName, volumeID string) bool {
	return b.all || b.policy == policyName || b.volume != "" && b.volume == volumeID
}

func allGrants() []policy.Grant {
	return []policy.Grant{policy.Grant_SECRETS, policy.Grant_SUCCEED, policy.Grant_NODE_ID}
}

func builtins() []use {
	return []use{
		{builtin: "rollback"},
		{builtin: "rollback"},
		{builtin: "rollback"},
		{builtin: "rollback", settings: `{"fills":true}`},
		{builtin: "retry"},
		{builtin: "retry", settings: `{"attempts":5,"codes":["Internal","Unavailable","Aborted","DeadlineExceeded"]}`},
		{builtin: "readonly", settings: `{"verify":false,"skipJournal":true}`},
		{builtin: "readonly", settings: `{"force":true}`},
		{builtin: "readonly", settings: `{"when":"failed"}`},
		{builtin: "republish"},
		{builtin: "republish", settings: `{"onFailure":"succeed","minInterval":"10s"}`},
		{builtin: "deadline"},
		{builtin: "deadline", settings: `{"timeout":"3m"}`},
		{builtin: "limits", settings: `{"concurrency":1}`},
		{builtin: "limits", settings: `{"concurrency":2,"perNode":1,"perSecond":2,"cooldown":{"codes":["ResourceExhausted"],"for":"30s"}}`},
		{builtin: "mountcheck"},
		{builtin: "mountcheck", settings: `{"restage":true,"expect":"mount"}`},
		{builtin: "mountcheck", settings: `{"restage":true}`},
		{builtin: "mountcheck", settings: `{"stage":"mount","settle":"10s","probe":"0s"}`},
		{builtin: "rollback", settings: `{"except":{"codes":["Internal"]}}`},
		{builtin: "errors", settings: `{"rules":[{"codes":["Internal"],"to":"Unavailable"}]}`},
		{builtin: "nodeid", settings: `{"aliases":[{"from":"^node$","to":"alias"}],"gone":{"codes":["Internal"],"message":"failed"}}`},
		{builtin: "errors", settings: `{"rules":[{"codes":["Internal"],"message":"failed","to":"OK"},{"codes":["InvalidArgument"],"to":"NotFound"}]}`},
		{builtin: "attachments"},
		{builtin: "attachlimit", settings: `{"max":3}`},
		{builtin: "hold", settings: `{"codes":["Internal"],"after":2,"crashes":1,"for":"1m"}`},
		{builtin: "diskcheck"},
		{builtin: "confirm", settings: `{"for":"1m"}`},
		{builtin: "lists"},
	}
}

func drawSetup(t *rapid.T) setup {
	s := setup{blind: oneIn(t, 10), sticky: oneIn(t, 4)}
	s.uses = append(several(t, 3, drawUse), several(t, 3, drawUse)...)
	return s
}

func drawUse(t *rapid.T) use {
	var u use
	if oneIn(t, 4) {
		for at := range u.hostile {
			u.hostile[at] = several(t, 4, func(t *rapid.T) *policy.Decision { return drawDecision(t, chain.Moment(at)) })
		}
		u.grants = slices.DeleteFunc(allGrants(), func(policy.Grant) bool { return !oneIn(t, 2) })
	} else {
		u = pick(t, builtins()...)
	}
	u.observe, u.skip, u.profiled = oneIn(t, 12), oneIn(t, 3), oneIn(t, 3)
	return u
}

// watched puts a module's decisions in the history.
type watched struct {
	plugins.Module
	broker *broker
	as     decided
}

func (m watched) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	event, began := m.as, time.Now()
	event.op, event.phase = callOf(ctx).id, e.GetPhase()
	seeded := e.CloneVT()
	seeded.Random = uint64(event.op)*7919 + uint64(e.GetAttempt()) // The core's own would make a run unrepeatable.
	d, err := m.Module.Decide(ctx, seeded)
	event.stamp = fmt.Sprintf("[decision %d]", m.broker.decisions.Add(1))
	for _, refusal := range []*policy.Error{d.GetReject(), d.GetFail()} {
		if refusal != nil {
			refusal.Message = event.stamp + refusal.Message
		}
	}
	event.decision, event.took = d.CloneVT(), time.Since(began)
	m.broker.note(event)
	return d, err
}

// load returns the policies of the setup that can work as configured.
func (b *broker) load(s setup) (loaded []chain.Policy, names []string) {
	for i, u := range s.uses {
		p := chain.Policy{Name: fmt.Sprintf("policy-%d", i), Observe: u.observe, SkipOnError: u.skip, Grants: u.grants, Module: &hostile{script: u.hostile, nodeOnly: u.nodeOnly}, FromProfile: u.profiled}
		if u.builtin != "" {
			module, err := plugins.OpenBuiltin(policies.New(u.builtin), plugins.Options{
				Config: &policy.Config{SettingsJson: u.settings, SeesMounts: !s.blind, Methods: method.Names()},
			})
			if err != nil || len(module.Manifest().GetProblems()) > 0 {
				panic(fmt.Sprintf("%s %s does not load: %v %v", u.builtin, u.settings, err, module))
			}
			if module.Manifest().GetNeedsMounts() && s.blind {
				continue
			}
			p.Module, p.Grants = module, module.Manifest().GetGrants()
		}
		names = append(names, fmt.Sprint(p.Name, "=", p.Module.Manifest().GetName(), u.settings, p.Grants))
		p.Module = watched{p.Module, b, decided{policy: p.Name, grants: p.Grants, observes: u.observe, profiled: u.profiled, wellFormed: u.builtin != "" || u.nodeOnly}}
		loaded = append(loaded, p)
	}
	return loaded, names
}
