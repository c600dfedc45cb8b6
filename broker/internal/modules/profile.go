package modules

import (
	"context"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/internal/slice"
)

// Resolved is what a driver's name has decided.
type Resolved struct {
	// Profile is nil if the config names none.
	Profile *profile.Profile
	// Brought names the profile's policies that are loaded.
	Brought []string
	LeftOut []config.LeftOut
	// Heirs are sentences on the policies that inherit, and replace none.
	Heirs []string
	// Harms are the configured settings that are bad for this driver.
	Harms config.Problems
}

// Resolve returns d as it is for the driver with this name: with its profile's policies
// loaded among its own. The result takes over d's modules, so release it in place of d.
func (d *Driver) Resolve(ctx context.Context, driverName, nodeName string) *Driver {
	resolved := *d
	resolved.Resolved = &Resolved{}
	if d.Profile != nil {
		brought := resolved.bring(ctx, d.ProfileFor(driverName), nodeName)
		own := slice.Map(d.Loaded, func(p *Policy) *Policy { return resolved.inherit(ctx, p, nodeName) })
		resolved.Loaded = slices.Insert(own, min(d.Profile.At, len(d.Loaded)), brought...)
	}
	running := slice.Map(resolved.running(), func(p *Policy) *config.Policy { return p.Config })
	resolved.Resolved.Harms = append(resolved.Resolved.Harms, d.Harms(driverName, running)...)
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

// inherit returns p with what it takes over from the profile's policy of its name, if there is one.
// Like bring, it breaks nothing: what does not go with p's own settings is not taken.
func (d *Driver) inherit(ctx context.Context, p *Policy, nodeName string) *Policy {
	r := d.Resolved
	heir := d.Inherit(*p.Config, r.Profile, false)
	if heir == nil {
		return p
	}
	defer func() {
		if i := slices.IndexFunc(r.LeftOut, func(l config.LeftOut) bool { return l.Policy == heir.Name }); i >= 0 {
			r.LeftOut[i].Inherited = heir.Inherited
		} else if heir.Inherited != "" {
			r.Heirs = append(r.Heirs, heir.Name+" evicts, so it keeps to the profile's entry: it "+heir.Inherited)
		}
	}()
	// A rule may be called hold by chance, and that must not cost a volume.
	if p.GuardsDeletes() {
		heir.Inherited = "takes nothing, since it can refuse a delete"
		return p
	}
	next := *p
	next.Config = &heir.Policy
	if heir.SettingsJSON != p.Config.SettingsJSON && p.module != nil && p.Broken() == nil {
		if problems := d.retune(ctx, &next); len(problems) > 0 {
			*heir = *d.Inherit(*p.Config, r.Profile, true)
			for _, problem := range problems {
				problem.Message = "the policy takes none of the profile's settings, since beside them this is a mistake: " + problem.Message
				r.Harms = append(r.Harms, problem)
			}
		}
	}
	if next.Mode = heir.ModeOn(nodeName); next.Loading() && next.Mode != config.Enforce {
		next.standIn = whileLoading(&next, nil)
	}
	if heir.Narrowed && next.module != nil && next.Broken() == nil && len(chain.Check(next.chainPolicy(), d.SeesMounts)) > 0 {
		next.Mode, heir.Inherited = config.Off, "is off, since "+config.OutsideMatch
	}
	return &next
}

// retune gives p a module for the settings that it has now, or says why they do not work.
func (d *Driver) retune(ctx context.Context, p *Policy) config.Problems {
	unmatched := *p.Config
	unmatched.Match = config.Match{}
	tuned, old := Policy{Config: &unmatched}, p.module
	if d.load(ctx, &tuned); tuned.Failure != nil {
		return config.Problems{*tuned.Failure}
	}
	if len(tuned.Problems) > 0 {
		d.pool.release(tuned.module)
		return tuned.Problems
	}
	// The config as it was loaded still has the old module, and may be mended and resolved again.
	p.module = &sharedModule{Module: tuned.module.Module, key: tuned.module.key, users: 1, borrowed: []*sharedModule{tuned.module, old}}
	p.Warnings = tuned.Warnings
	return nil
}

// MayBring names the policies that the driver's profile could still add.
func (d *Driver) MayBring() (names []string) {
	if d.Resolved != nil {
		return nil
	}
	for _, p := range d.Candidates() {
		for _, policy := range p.PoliciesHere() {
			names = append(names, policy.Name)
		}
	}
	return names
}
