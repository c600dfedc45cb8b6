package deploy_test

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
)

// podRights has configs, and the rights on pods that each needs.
func podRights() map[string]struct{ list, evict bool } {
	type rights = struct{ list, evict bool }
	return map[string]rights{
		`{"kubernetes": {"events": true}, "policies": [{"profile": "auto"}, "retry"]}`: {},
		`{"policies": ["health"]}`:                                                                         {},
		`{"kubernetes": {"events": true}, "policies": ["health"]}`:                                         {list: true},
		`{"kubernetes": {"events": true}, "policies": [{"use": "health", "settings": {"evict": false}}]}`:  {list: true},
		`{"policies": [{"use": "health", "settings": {"evict": true}}]}`:                                   {list: true, evict: true},
		`{"policies": ["retry", {"use": "Health", "mode": "observe", "settings": {"Evict": true}}]}`:       {list: true, evict: true},
		`{"policies": [{"use": "health", "mode": "off", "settings": {"evict": true}}]}`:                    {},
		`{"policies": [{"wasm": "/opt/csiward/own.wasm", "name": "evict", "grants": ["secrets"]}]}`:        {},
		`{"policies": [{"wasm": "/opt/csiward/own.wasm", "name": "own", "grants": ["secrets", "evict"]}]}`: {list: true, evict: true},
	}
}

func TestRightsOnPodsAreGivenOnlyWhereNeeded(t *testing.T) {
	for text, want := range podRights() {
		out, notes := inject(t, fixture(t, "node.yaml"), deploy.Options{NodeConfig: config(t, text), Namespace: "storage", Image: "example.com/csiward:1"})
		_, role, _ := strings.Cut(out, "kind: ClusterRole\n")
		role, _, _ = strings.Cut(role, "---")
		if strings.Contains(role, "pods") != want.list || strings.Contains(role, "pods/eviction") != want.evict || strings.Contains(notes, "evict any pod") != want.evict {
			t.Errorf("%s: want %+v, got:\n%s\n%s", text, want, role, notes)
		}
	}
}
