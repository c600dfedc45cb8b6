// Package lists gets a slow or large listing to a caller that would give up on it.
package lists

import (
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

const (
	// keep covers the minute between two listings of external-attacher. An older reply would mislead.
	keep    = 2 * time.Minute
	minPage = 1 << 10
)

type lists struct {
	timeout  time.Duration
	pageSize int64
}

// New returns the lists policy.
func New() policy.Policy { return &lists{} }

func (p *lists) Configure(s *policy.Setup) *policy.Manifest {
	p.timeout = s.Duration("timeout", 5*time.Minute, "How long a listing may run at the driver, in all.")
	p.pageSize = s.Size("pageSize", "4Mi", "A larger reply is handed out in pages of this size.")
	if p.timeout < time.Millisecond {
		s.Problem("timeout", "leaves the driver no time; write a duration longer than its slowest listing, such as 5m")
	}
	if p.pageSize < minPage {
		s.Problem("pageSize", "is in bytes, and too small for a page; write 1Ki or more")
	}
	return &policy.Manifest{
		Name: "lists", Summary: "Lets a slow listing finish for the caller's repeat, and hands out a large one in pages.",
		Hooks: []*policy.Hook{{Methods: []string{policy.ListVolumes, policy.ListSnapshots}, Before: true}},
	}
}

func (p *lists) Decide(*policy.Event) *policy.Decision {
	return &policy.Decision{
		Reason:   "the listing may outlive its caller, up to " + p.timeout.String(),
		Schedule: &policy.Schedule{OutliveMs: p.timeout.Milliseconds(), KeepReplyMs: keep.Milliseconds(), PageBytes: p.pageSize},
	}
}
