// Package rules runs the policies that are written in the config, in CEL. To the
// core they are a module like any other.
package rules

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// module is never changed once open.
type module struct {
	manifest *policy.Manifest
	rules    map[event][]*rule
}

// event is a method at one moment.
type event struct {
	method string
	after  config.After
}

// Open checks each rule against each of its methods. Its error is [config.Problems].
func Open(list *config.Rules) (plugins.Module, error) {
	base, err := baseEnv()
	if err != nil {
		return nil, fmt.Errorf("setting up CEL: %w", err)
	}
	m := &module{manifest: &policy.Manifest{Name: "rules", Summary: "Rules in CEL."}, rules: map[event][]*rule{}}
	l := newLoader(base)
	for i := range list.List {
		written := &list.List[i]
		for _, name := range written.Methods {
			c := &compiler{loader: l, written: written, method: method.Find(name)}
			found := len(l.problems)
			at := event{name, written.After}
			m.rules[at] = append(m.rules[at], c.rule(i+1))
			m.ask(at, c.facts)
			if len(l.problems) > found {
				break // its other methods would mostly repeat the problem
			}
		}
	}
	if len(l.problems) > 0 {
		return nil, l.problems
	}
	m.manifest.SkipsLivePublishes = !l.livePublishes
	return m, nil
}

func (m *module) ask(at event, facts []policy.Fact) {
	m.manifest.Hooks = append(m.manifest.Hooks, &policy.Hook{
		Methods: []string{at.method}, Facts: facts, NoRestage: true, // no rule can ask for one
		Before: at.after == config.BeforeCall, AfterSuccess: at.after == config.AfterSuccess, AfterFailure: at.after == config.AfterFailure,
	})
	m.manifest.NeedsMounts = m.manifest.NeedsMounts || needsMounts(facts)
}

func (m *module) Manifest() *policy.Manifest { return m.manifest }

func (m *module) Close() error { return nil }

// Decide runs the rules in order, up to the first that ends the call.
func (m *module) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	in := &input{event: e, messages: call.MessagesFrom(ctx)}
	if in.messages == nil {
		return nil, errors.New("the event came without its CSI messages")
	}
	d := &policy.Decision{}
	var reasons []string
	for _, r := range m.rules[event{e.Method, momentOf(e)}] {
		reason := r.apply(in, d)
		if in.err != nil {
			return nil, fmt.Errorf("%s: %w", r.name, in.err)
		}
		if reason != "" {
			reasons = append(reasons, reason)
		}
		if d.Reject != nil || d.Fail != nil {
			break
		}
	}
	d.Reason = strings.Join(reasons, "; ")
	return d, nil
}

func momentOf(e *policy.Event) config.After {
	switch {
	case e.Outcome == nil:
		return config.BeforeCall
	case e.Outcome.Code == policy.Code_OK:
		return config.AfterSuccess
	default:
		return config.AfterFailure
	}
}
