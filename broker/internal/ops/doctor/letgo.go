package doctor

import (
	"fmt"

	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

func (e *exam) letGo() {
	for _, l := range e.driver.LetGo {
		at, outcome := history.Location{Target: l.Path, Node: l.NodeID, PodUID: l.PodUID}, "has not succeeded yet"
		if l.Succeeded {
			outcome = "has succeeded since"
		}
		e.find(report.CallsLetGo, fmt.Sprintf("Policy %s suspects a fault in %s and has no proof, so the broker has let go.", l.Policy, l.Method),
			"These calls go as they would with no broker. Check that the volume is as it should be; explain shows what the driver answered.").
			saw("%s, let go %s, %s: %s", where(l.VolumeID, at), e.ago(l.Since), outcome, l.Cause).affects(l.VolumeID, at).explain(l.VolumeID)
	}
}
