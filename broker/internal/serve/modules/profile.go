package modules

import (
	"context"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
)

// Resolved is what a driver's name has decided.
type Resolved struct {
	// Profile is nil if the config names none.
	Profile *profile.Profile
	// Brought names the profile's policies that are loaded.
	Brought []string
	LeftOut []config.LeftOut
	// Harms are the configured settings that are bad for this driver.
	Harms config.Problems
}

// Resolve returns d as it is for the driver with this name: with its profile's policies
// loaded among its own. The result takes over d's modules, so release it in place of d.
func (d *Driver) Resolve(ctx context.Context, driverName, nodeName string) *Driver {
	resolved := *d
	resolved.Resolved = &Resolved{}
	if d.Profile != nil {
		brought := resolved.bring(ctx, d.Profile.For(driverName), nodeName)
		resolved.Loaded = slices.Insert(slices.Clone(d.Loaded), min(d.Profile.At, len(d.Loaded)), brought...)
	}
	var running []*config.Policy
	for _, p := range resolved.Loaded {
		if p.Mode != config.Off {
			running = append(running, p.Config)
		}
	}
	resolved.Resolved.Harms = d.Harms(driverName, running)
	return &resolved
}

// bring loads a profile's policies. One that cannot work is left out: the config was
// accepted before the driver was known, and it must not fail calls now.
func (d *Driver) bring(ctx context.Context, from *profile.Profile, nodeName string) (loaded []*Policy) {
	r := d.Resolved
	r.Profile = from
	var wanted []config.Policy
	wanted, r.LeftOut = d.Bring(from)
	for i := range wanted {
		p := &Policy{Config: &wanted[i], Mode: wanted[i].ModeOn(nodeName)}
		d.load(ctx, p)
		if p.Broken() == nil {
			loaded, r.Brought = append(loaded, p), append(r.Brought, p.Config.Name)
			continue
		}
		why := p.Broken().Error()
		if p.module != nil {
			if manifest := p.module.Manifest(); len(manifest.GetProblems()) == 0 && (d.SeesMounts || !manifest.GetNeedsMounts()) {
				why = config.OutsideMatch
			}
			d.pool.release(p.module)
		}
		r.LeftOut = append(r.LeftOut, config.LeftOut{Policy: p.Config.Name, Why: why})
	}
	return loaded
}

// MayBring names the policies that the driver's profile could still add.
func (d *Driver) MayBring() (names []string) {
	if d.Profile == nil || d.Resolved != nil {
		return nil
	}
	for _, p := range profile.All() {
		if d.Profile.Name == profile.Auto || d.Profile.Name == p.Name {
			for _, policy := range p.PoliciesHere() {
				names = append(names, policy.Name)
			}
		}
	}
	return names
}
