// Package settle gives a mount time to appear after the driver's OK.
package settle

import (
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

// longest is the core's cap on the wait.
const longest = 2 * time.Minute

// Read reads the setting settle.
func Read(s *policy.Settings) time.Duration {
	limit := s.Duration("settle", 5*time.Second, "How long a mount may take to appear after the driver's OK.")
	if limit > longest {
		s.Problem("settle", "is longer than kubelet waits for a call; write at most 2m")
	}
	return limit
}

// First makes a decision stand only if no mount has appeared within the limit.
func First(limit time.Duration, d *policy.Decision) *policy.Decision {
	d.AwaitMountMs = limit.Milliseconds()
	return d
}
