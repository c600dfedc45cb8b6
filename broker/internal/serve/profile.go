package serve

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

// resolve adds the profile's policies to the setup, now that the driver's name is known. They
// are built-ins, which load at once. The caller holds mu.
func (d *driver) resolve() {
	d.setup.Driver = d.setup.Resolve(context.Background(), d.name, d.broker.NodeName)
	r := d.setup.Resolved
	if entry := d.setup.Profile; entry != nil {
		d.log.Info("profile in force", "profile", r.Profile.Name, "mode", entry.Entry.ModeOn(d.broker.NodeName), "policies", strings.Join(r.Brought, ","))
		if entry.Entry.EnforceOn != nil && d.broker.NodeName == "" {
			d.log.Warn("NODE_NAME is not set, so enforceOn leaves the profile observing")
		}
	}
	for _, left := range r.LeftOut {
		d.log.Info("a policy of the profile is left out", "policy", left.Policy, "why", left.Text())
	}
	for _, heir := range r.Heirs {
		d.log.Info("a policy inherits", "what", heir)
	}
	for _, harm := range r.Harms {
		d.log.Warn("a setting harms this driver", "warning", harm.String())
	}
}

// describeProfile adds the profile and its warnings to a status. The caller holds mu.
func (d *driver) describeProfile(s *report.Driver) {
	if entry := d.setup.Profile; entry != nil {
		s.Profile = &report.Profile{Configured: entry.Name}
	}
	r := d.setup.Resolved
	if r == nil {
		return
	}
	if p := r.Profile; p != nil {
		s.Profile.Name, s.Profile.File, s.Profile.Policies, s.Profile.LeftOut = p.Name, p.File, r.Brought, r.LeftOut
	}
	for _, harm := range r.Harms {
		s.Warnings = append(s.Warnings, harm.String())
	}
}

// policiesInForce names the policies of the configured drivers, with those of their profiles.
func (b *broker) policiesInForce() []string {
	running, _ := b.snapshot()
	loaded := append(modules.Loaded{}, running.loaded...)
	for _, d := range b.configured() {
		d.mu.Lock()
		for i := range loaded {
			if loaded[i].Listen == d.listen && loaded[i].Profile != nil {
				loaded[i] = d.setup.Driver
			}
		}
		d.mu.Unlock()
	}
	return policyNames(loaded)
}

// validateProfiles resolves each driver as far as the config alone allows.
func validateProfiles(ctx context.Context, loaded modules.Loaded, v *report.Validation) (warnings config.Problems) {
	for i, d := range loaded {
		loaded[i] = d.Resolve(ctx, d.Name, "")
		r := loaded[i].Resolved
		warnings = append(warnings, r.Harms...)
		if d.Profile == nil {
			continue
		}
		subject, name := "profile "+r.Profile.Name, r.Profile.Name
		if d.Profile.Name == profile.Auto && d.Name == "" {
			subject, name = "profile auto is chosen when the driver answers; for an unknown driver it", profile.Auto
			for _, own := range d.WithOwn {
				if own.File != "" && len(own.Drivers) > 0 {
					v.Notes = append(v.Notes, fmt.Sprintf("%s gets profile %s, from %s", strings.Join(own.Drivers, " or "), own.Name, own.File))
				}
			}
		}
		v.Profiles = append(v.Profiles, name)
		v.Notes = append(v.Notes, fmt.Sprintf("%s brings %s", subject, cmp.Or(strings.Join(r.Brought, ", "), "nothing")))
		for _, left := range r.LeftOut {
			v.Notes = append(v.Notes, fmt.Sprintf("the profile's %s is left out: %s", left.Policy, left.Text()))
		}
		v.Notes = slices.Concat(v.Notes, r.Heirs, unlimitedNotes(loaded[i]))
	}
	return warnings
}

// unlimitedNotes names the built-ins that one may take for replacements, and that enforce where the profile does not.
func unlimitedNotes(d *modules.Driver) (notes []string) {
	if entry := d.Profile.Entry; entry.Mode == config.Enforce && entry.EnforceOn == nil {
		return nil
	}
	for _, p := range d.Policies {
		if p.Use != "" && p.Mode == config.Enforce && p.EnforceOn == nil && d.Inherit(p, d.Resolved.Profile, false) == nil {
			notes = append(notes, fmt.Sprintf("%s enforces on every node under a profile that has no %[1]s, such as %s; give it a mode or enforceOn of its own to limit it", p.Name, d.Resolved.Profile.Name))
		}
	}
	return notes
}
