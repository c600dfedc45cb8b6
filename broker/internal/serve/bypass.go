package serve

import (
	"context"
	"errors"
	"fmt"

	"github.com/csiward/csiward/broker/internal/admin"
	"github.com/csiward/csiward/broker/internal/bypass"
	"github.com/csiward/csiward/broker/internal/report"
)

// Bypass makes the change at once, also if it cannot be saved.
func (b *broker) Bypass(ctx context.Context, c bypass.Change) (report.Bypass, error) {
	running, _, _ := b.snapshot()
	if err := admin.CheckPolicy(c, policyNames(running.loaded), b.switches); err != nil {
		return report.Bypass{}, err
	}
	result, err := admin.Switch(ctx, b.switches, c)
	if errors.Is(err, bypass.ErrNotSaved) {
		b.setUnwritable(err)
		result.Warnings = append(result.Warnings, fmt.Sprintf("this holds now, but a restart would lose it: %v", err))
	} else if err != nil {
		return report.Bypass{}, err
	}
	result.BrokerRunning, result.BypassAll = true, running.Config.Bypass
	if result.BypassAll && !c.On {
		result.Warnings = append(result.Warnings, "the config still has bypass: true; remove it there")
	}
	if c.On && c.Volume != "" && len(b.Explain(c.Volume).Volumes) == 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("the broker knows no volume %q yet; check that it is the driver's volume ID, not the name of a PV", c.Volume))
	}
	if result.Changed {
		b.announceBypass()
	}
	return result, nil
}

func (b *broker) refreshBypass() {
	changed, err := b.switches.Refresh()
	if err != nil {
		b.Log.Error("the bypass file cannot be read", "error", err)
	}
	if changed {
		b.announceBypass()
	}
}

func (b *broker) announceBypass() {
	rules := b.switches.Rules()
	for _, r := range rules {
		b.Log.Warn("bypass is on", "scope", r.String(), "since", r.Since)
	}
	if len(rules) == 0 {
		b.Log.Info("bypass is off")
	}
}
