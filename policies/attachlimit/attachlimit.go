// Package attachlimit lowers the number of volumes that a node says it takes.
package attachlimit

import (
	"fmt"

	"github.com/csiward/csiward/plugins/policy"
)

type attachlimit struct{ maxVolumes, reserve int64 }

// New returns the attachlimit policy.
func New() policy.Policy { return &attachlimit{} }

func (p *attachlimit) Configure(s *policy.Setup) *policy.Manifest {
	p.maxVolumes = int64(s.Int("max", 0, "The highest limit to report."))
	p.reserve = int64(s.Int("reserve", 0, "How many to take off the driver's own limit, before max applies."))
	if s.Has("max") && p.maxVolumes == 0 {
		s.Problem("max", "0 means unlimited in CSI; write 1 or more, or remove the key")
	}
	m := &policy.Manifest{Name: "attachlimit", Summary: "Lowers the number of volumes that a node says it takes."}
	if p.maxVolumes == 0 && p.reserve == 0 {
		m.Warnings = []string{"neither max nor reserve is set, so the limit stays as it is"}
		return m
	}
	m.Hooks = []*policy.Hook{{Methods: []string{policy.NodeGetInfo}, AfterSuccess: true}}
	return m
}

func (p *attachlimit) Decide(e *policy.Event) *policy.Decision {
	stated := e.GetOutcome().GetReply().GetMaxVolumesPerNode()
	if stated <= 0 {
		if p.maxVolumes == 0 {
			return policy.Report("the driver states no limit for reserve to reduce; set max")
		}
		return lower(p.maxVolumes, "no limit")
	}
	limit := max(stated-p.reserve, 1) // 0 would mean unlimited.
	if p.maxVolumes != 0 {
		limit = min(limit, p.maxVolumes)
	}
	if limit == stated {
		return nil
	}
	return lower(limit, fmt.Sprintf("a limit of %d", stated))
}

func lower(limit int64, stated string) *policy.Decision {
	return &policy.Decision{
		Reason:    fmt.Sprintf("the driver states %s; lowered to %d", stated, limit),
		EditReply: &policy.ReplyEdits{MaxVolumesPerNode: limit},
	}
}
