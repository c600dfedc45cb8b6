package serve

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/ops/admin"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/bypass"
)

const releaseWriteTimeout = 2 * time.Second

// Release clears a volume's notes at once, also if that cannot be saved.
func (b *broker) Release(_ context.Context, r admin.Release) (report.Release, error) {
	result := report.Release{Query: r.Volume, Cleared: []report.ReleasedNote{}}
	for _, d := range b.allDrivers() {
		if err := d.release(r, &result); err != nil {
			result.Warnings = append(result.Warnings, fmt.Sprintf("this holds now, but a restart may bring the notes back: %v", err))
		}
	}
	if len(result.Cleared) == 0 {
		// The name is checked last, since a policy that has left the config may still have notes.
		return result, admin.CheckPolicy(bypass.Change{On: true, Scope: bypass.Scope{Policy: r.Policy}}, b.policiesInForce(), b.switches)
	}
	b.Log.Info("notes released", "volume", r.Volume, "policy", r.Policy, "notes", len(result.Cleared))
	return result, nil
}

func (d *driver) release(r admin.Release, result *report.Release) error {
	d.mu.Lock()
	core, cluster, name := d.core, d.cluster, d.key
	d.mu.Unlock()
	if core == nil {
		result.Warnings = append(result.Warnings, "a driver has not answered yet, so its notes were not searched; try again once it has")
		return nil
	}
	cleared, commit := core.Notes.Release(cmp.Or(cluster.VolumeID(r.Volume), r.Volume), r.Policy)
	for _, n := range cleared {
		result.Cleared = append(result.Cleared, report.ReleasedNote{Driver: name, Note: *n})
	}
	return commit.Wait(releaseWriteTimeout)
}
