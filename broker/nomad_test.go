package broker_test

import (
	"slices"
	"testing"

	"github.com/csiward/csiward/broker/internal/config/profile"
)

func TestUnderNomadEveryProfileRetriesAndOutlivesTheAgent(t *testing.T) {
	if brought := resolved(t, auto, "unknown.example", true).Resolved.Brought; slices.Contains(brought, "nomad-deadline") {
		t.Errorf("outside Nomad the profile brings %v", brought)
	}
	t.Setenv("NOMAD_ALLOC_ID", "7c1f")
	eachProfile(t, func(t *testing.T, _ *profile.Profile, driver string) {
		uses := map[string]int{}
		for _, p := range resolved(t, auto, driver, true).Loaded {
			if methods := p.Config.Match.Methods; len(methods) == 0 || slices.Contains(methods, "NodePublishVolume") || slices.Contains(methods, "Node*") {
				uses[p.Config.Use]++
			}
		}
		if uses["retry"] == 0 || uses["deadline"] != 1 {
			t.Errorf("a publish meets %v", uses)
		}
	})
}
