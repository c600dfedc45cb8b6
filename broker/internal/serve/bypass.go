package serve

import (
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/ops/admin"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/bypass"
)

// Bypass makes the change at once, also if it cannot be saved.
func (b *broker) Bypass(_ context.Context, c bypass.Change) (report.Bypass, error) {
	running, _ := b.snapshot()
	names := b.policiesInForce()
	if running.lacksOrders {
		names = append(names, modules.BadConfig)
	}
	if err := admin.CheckPolicy(c, names, b.switches); err != nil {
		return report.Bypass{}, err
	}
	result, err := admin.Switch(b.switches, c)
	if err != nil {
		return report.Bypass{}, err
	}
	if result.Changed {
		b.bypassChanged()
	}
	if err := b.switches.SaveWithin(time.Second); err != nil {
		result.Warnings = append(result.Warnings, fmt.Sprintf("this holds now, but a restart would lose it: %v", err))
	}
	result.BrokerRunning, result.BypassAll = true, running.Config.Bypass
	if result.BypassAll && !c.On {
		result.Warnings = append(result.Warnings, "the config still has bypass: true; remove it there")
	}
	for _, p := range running.loaded.All() {
		if c.On && c.Policy == "" && p.GuardsDeletes() && !b.switches.LiftsOrder(p.Config.Name, c.Volume, true) {
			result.Warnings = append(result.Warnings, fmt.Sprintf("policy %s may still refuse deletes; only a bypass that names it lifts that", p.Config.Name))
		}
	}
	if c.On && c.Volume != "" && len(b.Explain(c.Volume).Volumes) == 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("the broker knows no volume %q yet; check that it is the driver's volume ID, not the name of a PV", c.Volume))
	}
	return result, nil
}

func (b *broker) refreshBypass() {
	changed, err := b.switches.Refresh()
	if err != nil {
		b.Log.Error("the bypass file cannot be read", "error", err)
	}
	if changed {
		b.bypassChanged()
	}
}

// bypassInstances tells the instances whether a full bypass is on. The caller holds mu.
func (d *driver) bypassInstances() {
	d.instances.SetBypass(d.setup.bypassAll || d.broker.switches.Covers("", ""))
}

// bypassChanged frees the calls that a bypassed policy holds, and logs the rules.
func (b *broker) bypassChanged() {
	for _, d := range b.allDrivers() {
		d.mu.Lock()
		core, watcher := d.core, d.watcher
		d.bypassInstances()
		d.mu.Unlock()
		if core != nil {
			core.Reconsider()
			watcher.Reconsider()
		}
	}
	rules := b.switches.Rules()
	for _, r := range rules {
		b.Log.Warn("bypass is on", "scope", r.String(), "since", r.Since)
	}
	if len(rules) == 0 {
		b.Log.Info("bypass is off")
	}
}
