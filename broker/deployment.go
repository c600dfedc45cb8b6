//go:build linux

package broker

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/serve"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
)

// BaseMemory is enough for a broker with built-ins and rules.
const BaseMemory = serve.BaseMemory

// Outline is what a sidecar's deployment has to provide for a config.
type Outline struct {
	// Text is the file in UTF-8, with \n for line ends.
	Text                   string
	StateDir, HTTPEndpoint string
	Drivers                []DriverOutline
	Profiles               []ProfileOutline
	Warnings               []string
	// Memory is what a broker with this config should have, in bytes.
	Memory int64

	// ownProfiles has the shipped ones too, and named those that the config asks for by name.
	ownProfiles, named profile.Set
	// listing are the shipped profiles that the driver may get, and under which a policy enforces that lists attachments.
	listing profile.Set
}

// MayList reports whether a shipped profile lists attachments for a driver with one of these names. With none, it may have any.
func (o Outline) MayList(names []string) bool {
	return slices.ContainsFunc(o.listing, func(p *profile.Profile) bool {
		return len(names) == 0 || slices.Contains(o.named, p) || slices.ContainsFunc(names, func(name string) bool { return o.listing.Of(name) == p })
	})
}

// UsesFUSE says what the profiles know of a driver that has one of these names.
// Only a shipped profile's silence means no, since an operator's own need not have considered it.
func (o Outline) UsesFUSE(names []string) (fuse, known bool) {
	shipped, _ := config.ReadProfiles("") // the tests read them all
	found := slices.Clone(o.named)
	for _, name := range names {
		found, known = append(found, shipped.Of(name), o.ownProfiles.Of(name)), known || shipped.Of(name) != nil
	}
	return slices.ContainsFunc(found, func(p *profile.Profile) bool { return p != nil && p.FUSE }), known
}

// ProfileOutline is one of the config's own profiles, with its file's text in the form of [Outline.Text].
type ProfileOutline struct{ Name, Text string }

// DriverOutline is one driver of an [Outline].
type DriverOutline struct {
	Listen                string
	Instances             []string
	SeesMounts, Registers bool
	// Events, Pods, Volumes and Attachments are its options for the Kubernetes API.
	Events, Pods, Volumes, Attachments bool
	// Policies are in the order of the file. A profile counts as one, named "profile: NAME".
	Policies []PolicyOutline
}

// PolicyOutline is one policy of a [DriverOutline].
type PolicyOutline struct {
	Name string
	// Wasm and Exec are absolute paths. A built-in has neither.
	Wasm, Exec string
	// VolumeContext is that of its match.
	VolumeContext map[string][]string
	// Conditions are its rules' conditions and variables, in CEL.
	Conditions []string
	// Off is set for mode: off. Such a policy has no needs.
	Off bool
	// Missing says why the module is not at hand. Its needs are then all that it could have.
	Missing string
	// Covers are the methods that it is asked about. For a missing module they are those that the config gives, if any.
	Covers []string
	Needs
}

// Needs is what a policy takes from its pod and its cluster.
type Needs struct {
	// Devices is the node's /dev.
	Devices bool
	// Volumes, Lists and Evicts are for reading PVs, listing attachments and evicting pods.
	Volumes, Lists, Evicts bool
	// Notes is set if a module keeps notes about controller calls.
	Notes bool
}

// LoadOutline checks the configuration as [Validate] does, which runs its modules.
// A module that is not at hand is no error.
func LoadOutline(ctx context.Context, c Config) (Outline, error) {
	s, err := c.Read()
	if err != nil {
		return Outline{}, err
	}
	if s.Config.Adopt != nil {
		return Outline{}, fmt.Errorf("%s has adopt, which is for a broker of its own on each node, and not for a sidecar; remove that key, or install the chart with no driverName", c.File)
	}
	loaded := modules.NewPool("", slog.New(slog.DiscardHandler)).Load(ctx, s.Config, modules.Options{Off: true})
	defer loaded.Release()
	o := Outline{Text: yamldoc.Decode(s.Text), StateDir: s.Config.StateDir, HTTPEndpoint: s.Config.HTTPEndpoint}
	o.Memory = serve.MemoryFor(ctx, s, nil).Usual
	var problems config.Problems
	warnings := s.Config.Warnings
	for _, d := range loaded {
		for _, p := range d.Loaded {
			warnings = append(warnings, p.Warnings...)
			switch broken := p.Broken(); {
			case broken == nil || isMissing(p):
			case p.Mode == config.Off:
				o.Warnings = append(o.Warnings, broken.Error()+" (harmless while the mode is off)")
			case p.Failure != nil:
				problems = append(problems, *p.Failure)
			default:
				problems = append(problems, p.Problems...)
			}
		}
		o.Drivers, o.ownProfiles = append(o.Drivers, outlineOf(ctx, d)), d.WithOwn
		o.listing = append(o.listing, slice.Filter(d.Candidates(), func(p *profile.Profile) bool {
			return p.File == "" && needsUnder(ctx, d, p, Needs{}, config.Enforce).Lists
		})...)
		if d.Profile != nil {
			o.named = append(o.named, d.Profiles().Named(d.Profile.Name))
		}
		// Resolving loads only built-ins, which have nothing to release.
		warnings = append(warnings, d.Resolve(ctx, d.Name, "").Resolved.Harms...)
	}
	for _, file := range s.Config.ProfileFiles {
		own := slice.Find(loaded[0].WithOwn, func(p *profile.Profile) bool { return p.File == file }) // every driver has the same
		o.Profiles = append(o.Profiles, ProfileOutline{own.Name, yamldoc.Decode(s.Profiles[file])})
	}
	o.Warnings = append(o.Warnings, slice.Map(warnings, config.Problem.String)...)
	if len(problems) > 0 {
		return Outline{}, problems
	}
	return o, ctx.Err()
}

// Programs returns the go-plugin programs that [LoadOutline] would start.
func Programs(c Config) (paths []string) {
	s, err := c.Read()
	if err != nil {
		return nil
	}
	for _, p := range serve.Policies(s.Config) {
		if p.Exec != "" {
			paths = append(paths, p.Exec)
		}
	}
	return paths
}

// isMissing reports whether the module's file could be neither read nor pulled.
func isMissing(p *modules.Policy) bool {
	return p.Failure != nil && p.Digest == "" && p.Config.Wasm+p.Config.Exec != ""
}

func outlineOf(ctx context.Context, d *modules.Driver) DriverOutline {
	o := DriverOutline{
		Listen: d.Listen, Instances: d.Instances, SeesMounts: d.SeesMounts, Registers: d.Register != nil,
		Events: d.Kubernetes.Events, Pods: d.Kubernetes.Pods, Volumes: d.Kubernetes.Volumes, Attachments: d.Kubernetes.Attachments,
	}
	running := d.Chain()
	for _, p := range d.Loaded {
		c := p.Config
		po := PolicyOutline{Name: c.Name, Wasm: c.Wasm, Exec: c.Exec, VolumeContext: c.Match.VolumeContext, Off: p.Mode == config.Off}
		if c.Rules != nil {
			po.Conditions = c.Rules.Conditions()
		}
		if isMissing(p) {
			po.Missing = p.Failure.String()
		}
		if i := slices.IndexFunc(running, func(r chain.Policy) bool { return r.Name == c.Name }); i >= 0 {
			po.Covers = po.add(c, running[i])
		}
		o.Policies = append(o.Policies, po)
	}
	if p := d.Profile; p != nil {
		o.Policies = slices.Insert(o.Policies, p.At, PolicyOutline{
			Name: "profile: " + p.Name, VolumeContext: p.Entry.Match.VolumeContext, Needs: ownProfilesNeeds(ctx, d),
		})
	}
	return o
}

// ownProfilesNeeds are those of each own profile that the driver may get. A shipped
// profile must work in a pod that gives it nothing, and gets only what [Outline.MayList] asks for.
func ownProfilesNeeds(ctx context.Context, d *modules.Driver) (n Needs) {
	for _, candidate := range d.Candidates() {
		if candidate.File != "" {
			n = needsUnder(ctx, d, candidate, n, config.Enforce, config.Observe)
		}
	}
	return n
}

// needsUnder adds to n the needs of the built-ins that have one of the modes under a profile, replacements included.
func needsUnder(ctx context.Context, d *modules.Driver, under *profile.Profile, n Needs, modes ...config.Mode) Needs {
	chosen, entry := *d, *d.Profile
	chosen.Profile, entry.Name = &entry, under.Name
	resolved := chosen.Resolve(ctx, d.Name, "")
	for _, running := range resolved.Chain() {
		i := slices.IndexFunc(resolved.Loaded, func(p *modules.Policy) bool { return p.Config.Name == running.Name })
		if c := resolved.Loaded[i].Config; c.Use != "" && slices.Contains(modes, c.Mode) {
			n.add(c, running)
		}
	}
	return n
}

// add notes a policy's needs, and returns the methods that it covers.
func (n *Needs) add(c *config.Policy, p chain.Policy) (covers []string) {
	n.Evicts = n.Evicts || slices.Contains(p.Grants, policy.Grant_EVICT)
	if p.Module == nil {
		if covers = c.Covers; covers == nil {
			covers = c.Match.Methods
		}
		n.Volumes = true
		n.Notes = len(covers) == 0 || slices.ContainsFunc(covers, func(name string) bool { return !method.Find(name).Node })
		return covers
	}
	n.Devices = n.Devices || awaitsDevices(c)
	for _, m := range chain.Methods(p) {
		covers = append(covers, m.Name)
		for _, h := range p.Module.Manifest().GetHooks() {
			if !slices.Contains(h.Methods, m.Name) && !slices.Contains(h.Kinds, m.Kind) {
				continue
			}
			asks := func(fact policy.Fact) bool { return slices.Contains(h.Facts, fact) }
			n.Volumes = n.Volumes || asks(policy.Fact_PERSISTENT_VOLUME)
			n.Lists = n.Lists || m.Name == policy.ListVolumes && asks(policy.Fact_ATTACHMENTS)
			n.Notes = n.Notes || c.Use == "" && !m.Node && (asks(policy.Fact_NOTES) || asks(policy.Fact_SHARED_NOTES))
		}
	}
	return covers
}

// awaitsDevices goes by the setting, since a manifest does not say what its decisions wait for.
func awaitsDevices(p *config.Policy) bool {
	if p.Use != "diskcheck" {
		return false
	}
	key, _ := yamldoc.Parse("", []byte(p.SettingsJSON)).Root.Get("deviceKey").Text()
	return key != ""
}
