package serve

import (
	"testing"

	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/ops/doctor"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/plugins/policy"
)

func TestDoctorsProbeGivesWayToACallUnlessThatIsAStuckTeardown(t *testing.T) {
	here, elsewhere := history.Location{StagingPath: "/stage"}, history.Location{StagingPath: "/other"}
	for name, c := range map[string]struct {
		running history.Running
		probes  bool
	}{
		"a long stage":      {history.Running{Method: policy.NodeStageVolume, Location: here, AgeSeconds: 600}, false},
		"a fresh unstage":   {history.Running{Method: policy.NodeUnstageVolume, Location: here, AgeSeconds: 1}, false},
		"a stuck unstage":   {history.Running{Method: policy.NodeUnstageVolume, Location: here, AgeSeconds: 10}, true},
		"a read":            {history.Running{Method: policy.NodeGetVolumeStats, Location: here}, true},
		"a stage elsewhere": {history.Running{Method: policy.NodeStageVolume, Location: elsewhere}, true},
	} {
		ctx, done := whileHarmless(t.Context(), new(operation.Core), doctor.Troubled{Volume: "vol", Location: here}, []history.Running{c.running})
		if probes := ctx.Err() == nil; probes != c.probes {
			t.Errorf("beside %s, doctor probes: %t", name, probes)
		}
		done()
	}
}
