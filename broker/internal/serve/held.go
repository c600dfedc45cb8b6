package serve

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/plugins/policy"
)

// held lists the holds that are in force. A note holds nothing once its policy
// has left the config, only observes, or is bypassed. The caller holds mu.
func (d *driver) held(policies []report.Policy) (held []report.Held) {
	if d.core == nil {
		return nil
	}
	for _, n := range d.core.Notes.Keyed(policy.HeldKey) {
		enforces := func(p report.Policy) bool { return p.Name == n.Policy && p.Mode == config.Enforce }
		if !n.Observed && slices.ContainsFunc(policies, enforces) && !d.broker.switches.Covers(n.Policy, n.ID) {
			held = append(held, report.Held{VolumeID: n.ID, Name: n.Name, Policy: n.Policy, Cause: n.Text, Since: n.Set, Until: n.Expires})
		}
	}
	return held
}
