// Package rules runs the policies that are written in the config, in CEL. To the
// core they are a module like any other.
package rules

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// module is never changed once open.
type module struct {
	manifest *policy.Manifest
	scopes   map[event]*scope
}

// event is a method at one moment.
type event struct {
	method string
	after  config.After
}

// scope has the rules of one event, and the variables that they use.
type scope struct {
	env       *cel.Env
	rules     []*rule
	variables map[string]*expression
}

// Open checks each rule against each of its methods. Its error is [config.Problems].
func Open(list *config.Rules) (plugins.Module, error) {
	base, err := baseEnv()
	if err != nil {
		return nil, fmt.Errorf("setting up CEL: %w", err)
	}
	m := &module{manifest: &policy.Manifest{Name: "rules", Summary: "Rules in CEL."}, scopes: map[event]*scope{}}
	l := &loader{list: list, compiling: map[string]bool{}}
	// A variable that no rule uses has no method to be checked against.
	for _, name := range slices.Sorted(maps.Keys(list.Variables)) {
		if _, wrong := parse(base, list.Variables[name].Text); wrong != nil {
			return nil, config.Problems{list.Variables[name].Problem(wrong.index, wrong.message)}
		}
	}
	for i := range list.List {
		written := &list.List[i]
		l.checkMatch(written)
		for _, name := range written.Methods {
			at, c := event{name, written.After}, &compiler{loader: l, written: written, method: method.Find(name)}
			if m.scopes[at] == nil {
				env, err := envFor(base, c.method, at.after)
				if err != nil {
					return nil, fmt.Errorf("setting up CEL: %w", err)
				}
				m.scopes[at] = &scope{env: env, variables: map[string]*expression{}}
			}
			found := len(l.problems)
			c.scope = m.scopes[at]
			c.scope.rules = append(c.scope.rules, c.rule(i+1))
			m.ask(at, c.facts)
			if len(l.problems) > found {
				break // its other methods would mostly repeat the problem
			}
		}
	}
	if len(l.problems) > 0 {
		return nil, l.problems
	}
	m.manifest.NeedsMounts, m.manifest.SkipsLivePublishes = l.needsMounts, !l.livePublishes
	return m, nil
}

// checkMatch holds one rule against the policy's match, which may fit its other rules and never this one.
// Where match.methods leaves the rule out, that is meant.
func (l *loader) checkMatch(rule *config.Rule) {
	if rule.Reject != nil && slices.ContainsFunc(rule.Methods, func(name string) bool { return method.Find(name).Irreversible() && method.Find(name).Creates == "" }) {
		return // it may reject such a call whatever the match
	}
	alone := chain.Policy{Match: l.list.Match, Module: &module{manifest: &policy.Manifest{Hooks: []*policy.Hook{{Methods: rule.Methods, Before: true}}}}}
	if problems := chain.Check(alone, true); len(problems) > 0 && len(chain.Methods(alone)) > 0 {
		l.problems = append(l.problems, rule.Problem(fmt.Sprintf("the rule would never apply, since none of these methods carries the policy's %s; "+
			"give the rule a policy of its own", strings.Join(problems[0].Path, ".")), "methods"))
	}
}

func (m *module) ask(at event, facts []policy.Fact) {
	m.manifest.Hooks = append(m.manifest.Hooks, &policy.Hook{
		Methods: []string{at.method}, Facts: facts, NoRestage: true, // no rule can ask for one
		Before: at.after == config.BeforeCall, AfterSuccess: at.after == config.AfterSuccess, AfterFailure: at.after == config.AfterFailure,
	})
}

func (m *module) Manifest() *policy.Manifest { return m.manifest }

func (m *module) Close() error { return nil }

// Decide is never called by a chain, which has the messages for a [chain.ReadsMessages].
func (m *module) Decide(context.Context, *policy.Event) (*policy.Decision, error) {
	return nil, errors.New("the event came without its CSI messages")
}

// DecideOn runs the rules in order, up to the first that ends the call. That one counts whatever has
// failed before it, or else onError: skip would let an error anywhere lift an order.
func (m *module) DecideOn(_ context.Context, e *policy.Event, messages call.Messages) (*policy.Decision, error) {
	d, s := &policy.Decision{}, m.scopes[event{e.Method, momentOf(e)}]
	if s == nil {
		return d, nil
	}
	in := &input{event: e, messages: messages, variables: s.variables}
	var reasons []string
	for _, r := range s.rules {
		if reason := r.apply(in, d); reason != "" {
			reasons = append(reasons, reason)
		}
		if d.Reject != nil || d.Fail != nil {
			break
		}
	}
	if in.err != nil {
		if d.Reject == nil && d.Fail == nil {
			return nil, in.err
		}
		d, reasons = &policy.Decision{Reject: d.Reject, Fail: d.Fail}, append(reasons, in.err.Error())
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
