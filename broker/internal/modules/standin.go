package modules

import (
	"context"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

// BadConfig names the policy that stands in for those of a file that cannot be read.
const BadConfig = "bad-config"

// standIn takes the place of policies that are not there to be asked, and keeps calls from passing them.
type standIn struct {
	manifest *policy.Manifest
	reason   string
	// wait, if set, keeps each call waiting until it is closed. A new chain frees the call sooner.
	wait <-chan struct{}
}

func newStandIn(covers func(*method.Method) bool, reason string, wait <-chan struct{}) *standIn {
	hook := &policy.Hook{Before: true, Methods: slice.Filter(method.Names(), func(name string) bool { return covers(method.Find(name)) })}
	return &standIn{&policy.Manifest{Hooks: []*policy.Hook{hook}, SkipsLivePublishes: true}, reason, wait}
}

func (s *standIn) Manifest() *policy.Manifest { return s.manifest }

func (s *standIn) Close() error { return nil }

func (s *standIn) Decide(ctx context.Context, _ *policy.Event) (*policy.Decision, error) {
	if s.wait != nil {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.wait:
		}
	}
	return policy.Reject(policy.Code_UNAVAILABLE, s.reason), nil
}

// ForBadConfig returns the policy that refuses what cannot be taken back.
func ForBadConfig() chain.Policy {
	return chain.Policy{Name: BadConfig, Own: true, Module: newStandIn((*method.Method).Irreversible,
		"the config file is bad and may have a rule against this call, which cannot be taken back; csiward status says what to mend", nil)}
}

// whileLoading keeps the calls waiting that a module may enforce on, until it is loaded or the broker gives up.
func whileLoading(p *Policy, givenUp <-chan struct{}) *standIn {
	known := p.Config.Covers
	if len(known) == 0 {
		known = p.Config.Match.Methods
	}
	// A sidecar repeats a Probe for as long as it takes, but exits if a later call of its start is slow.
	delaysStart := slices.ContainsFunc(known, func(name string) bool { return method.Find(name).Cached })
	return newStandIn(func(m *method.Method) bool {
		return p.Mode == config.Enforce && m.Name != policy.GetPluginInfo &&
			(len(known) == 0 || slices.Contains(known, m.Name) || delaysStart && m.Name == policy.Probe)
	}, "the broker stopped before this policy's module was loaded", givenUp)
}
