// Package deadline lets slow work finish after its caller has given up.
package deadline

import (
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

type deadline struct{ timeout time.Duration }

// New returns the deadline policy.
func New() policy.Policy { return &deadline{} }

func (p *deadline) Configure(s *policy.Setup) *policy.Manifest {
	p.timeout = s.Duration("timeout", 30*time.Minute, "How long a call may run at the driver, in all.")
	if p.timeout < time.Millisecond {
		s.Problem("timeout", "leaves the driver no time; write a duration longer than its slowest call, such as 30m")
	}
	return &policy.Manifest{
		Name: "deadline", Summary: "Lets slow work finish after its caller has given up, and joins the repeats to it.",
		Hooks: []*policy.Hook{{
			Methods: []string{policy.NodeGetVolumeStats},
			Kinds:   []policy.Kind{policy.Kind_CHANGE, policy.Kind_TEARDOWN},
			Before:  true,
		}},
	}
}

func (p *deadline) Decide(*policy.Event) *policy.Decision {
	return &policy.Decision{
		Reason:   "the call may outlive its caller, up to " + p.timeout.String(),
		Schedule: &policy.Schedule{OutliveMs: p.timeout.Milliseconds()},
	}
}
