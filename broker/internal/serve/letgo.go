package serve

import (
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

func letGo(core *operation.Core) (all []report.LetGo) {
	for _, l := range core.LetGo() {
		shown := report.LetGo{VolumeID: l.Volume, Method: l.Method, NodeID: l.Location, Policy: l.Policy, Cause: l.Reason, Since: l.LetGo, Succeeded: l.Succeeded}
		if method.Find(l.Method).Node {
			shown.Path, shown.NodeID, shown.PodUID = l.Location, "", call.PodUID(nil, l.Location)
		}
		all = append(all, shown)
	}
	return all
}
