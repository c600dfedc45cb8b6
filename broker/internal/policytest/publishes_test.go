package policytest

import (
	"fmt"
	"testing"

	"github.com/csiward/csiward/plugins/policy"
)

// skipping is a probe that can do without the list of live publishes.
type skipping struct{ probe }

func (s skipping) Configure(setup *policy.Setup) *policy.Manifest {
	m := s.probe.Configure(setup)
	m.SkipsLivePublishes = true
	return m
}

func TestWhoSkipsLivePublishesGetsThemOnlyWhereTheStageIsInQuestion(t *testing.T) {
	for keys, want := range map[string]string{
		"call: NodePublishVolume, facts: {livePublishes: /p}":                                "[]",
		"call: NodeStageVolume, facts: {history: repeat, livePublishes: /p}":                 "[]",
		"call: NodeStageVolume, facts: {history: repeat, staging: empty, livePublishes: /p}": "[/p]",
		"call: NodeUnstageVolume, facts: {livePublishes: /p}":                                "[/p]",
	} {
		var got string
		reader := probe{decide: func(e *policy.Event) *policy.Decision {
			got = fmt.Sprint(e.Facts.LivePublishes)
			return nil
		}}
		if runOne(t, skipping{reader}, keys+", expect: {code: OK}"); got != want {
			t.Errorf("%s: got %s, want %s", keys, got, want)
		}
		if runOne(t, reader, keys+", expect: {code: OK}"); got != "[/p]" {
			t.Errorf("%s: a policy that does not skip got %s", keys, got)
		}
	}
}
