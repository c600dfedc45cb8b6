package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
)

const profileKey = "profile"

// Profile is the entry of a driver's policies that names a profile.
type Profile struct {
	// Name is a profile's own, or auto.
	Name string
	// At is how many of the driver's policies stand before the entry.
	At int
	// Entry has the mode, enforceOn and match for all that the profile brings.
	Entry Policy
}

// policyEntries is what one list of policies holds.
type policyEntries struct {
	policies []Policy
	profile  *Profile
}

func (r reader) profileKeys(p *Profile) []key {
	keys := []key{declare(profileKey, &p.Name, profileName(),
		"The policies that help a public driver: auto (by the driver's name), a profile's or a driver's name, or generic.").notEmpty()}
	for _, k := range r.policyKeys(&p.Entry) {
		if k.name == "mode" || k.name == "enforceOn" || k.name == "match" {
			keys = append(keys, k)
		}
	}
	return keys
}

func profileName() value[string] {
	valid := append([]string{profile.Auto}, profile.Names()...)
	s := schema{AnyOf: []schema{enumSchema(valid)}}
	for _, p := range profile.All() {
		for _, driver := range p.Drivers {
			if suffix, ok := strings.CutPrefix(driver, "*"); ok {
				s.AnyOf = append(s.AnyOf, schema{Type: []string{"string"}, Pattern: strings.ReplaceAll(suffix, ".", `\.`) + "$"})
			}
		}
	}
	return value[string]{s, func(n *yamldoc.Node) (string, bool) {
		name, ok := n.Text()
		if !ok || yamldoc.Fold(name) == profile.Auto {
			return profile.Auto, ok
		}
		if p := profile.Find(strings.TrimSpace(name)); p != nil {
			return p.Name, true
		}
		n.Problem("%s", profile.Unknown(name, valid))
		return "", false
	}}
}

func (r reader) policyList() value[policyEntries] {
	return value[policyEntries]{listSchema(ref("policy")), func(n *yamldoc.Node) (policyEntries, bool) {
		var list policyEntries
		var others []*yamldoc.Node
		var first *yamldoc.Node
		for _, entry := range n.Items() {
			switch {
			case entry.Get(profileKey) == nil:
				others = append(others, entry)
			case first != nil:
				entry.Get(profileKey).Problem("a driver takes one profile, and %s has one; remove one of them", first.Where())
			default:
				first, list.profile = entry, r.profile(entry, len(others))
			}
		}
		list.policies = r.policies(others)
		return list, true
	}}
}

// profile returns nil if the entry names none that exists.
func (r reader) profile(n *yamldoc.Node, at int) *Profile {
	p := &Profile{At: at, Entry: Policy{Mode: Enforce, node: n}}
	readKeys(n, r.profileKeys(p), func(entry *yamldoc.Node, valid []string) {
		if !slices.ContainsFunc(names(r.policyKeys(&Policy{})), func(key string) bool { return n.Get(key) == entry }) {
			r.unknownKey(entry, valid)
			return
		}
		entry.Problem("stands beside profile, which takes only mode, enforceOn and match; " +
			"to add a policy, or to replace one of the profile's, start another entry with - use: NAME")
	})
	if p.Name == "" {
		return nil
	}
	return p
}

// flagEntries reads --profile and --policy.
func (r reader) flagEntries() policyEntries {
	var list policyEntries
	flag := r.doc.Flag("--profile", r.flags.Profile)
	if flag.IsSet() {
		if name, ok := profileName().read(flag); ok {
			list.profile = &Profile{Name: name, Entry: Policy{Mode: Enforce, node: flag}}
		}
	}
	var flags []*yamldoc.Node
	for _, name := range r.flags.Policies {
		flags = append(flags, r.doc.Flag("--policy "+name, name))
	}
	list.policies = r.policies(flags)
	return list
}

// For returns the profile that the entry gives the driver with this name.
func (p *Profile) For(driver string) *profile.Profile {
	if p.Name != profile.Auto {
		return profile.Find(p.Name)
	}
	if own := profile.Of(driver); own != nil {
		return own
	}
	return profile.Find(profile.Generic)
}

// LeftOut is a policy of a profile that does not run.
type LeftOut struct {
	Policy string `json:"policy"`
	Why    string `json:"why"`
}

// Bring returns the policies that the driver's profile entry makes of p.
func (d *Driver) Bring(p *profile.Profile) (brought []Policy, leftOut []LeftOut) {
	for _, wanted := range p.PoliciesHere() {
		c := d.Profile.Entry
		c.Name, c.Use, c.SettingsJSON = wanted.Name, wanted.Use, wanted.Settings.JSON()
		// Nobody asked for this policy by name, so its own failure must not stop a pod.
		c.SkipOnError, c.FromProfile = true, true
		if wanted.Observe && c.Mode == Enforce {
			c.Mode = Observe
		}
		var overlap bool
		c.Match.Methods, overlap = narrow(c.Match.Methods, wanted.Methods)
		switch {
		case slices.ContainsFunc(d.Policies, func(own Policy) bool { return own.Name == c.Name }):
			leftOut = append(leftOut, LeftOut{c.Name, "the config has its own"})
		case wanted.NeedsMounts && !d.SeesMounts:
			leftOut = append(leftOut, LeftOut{c.Name, "it is for nodes, and needs seesMounts"})
		case !overlap:
			leftOut = append(leftOut, LeftOut{c.Name, OutsideMatch})
		default:
			brought = append(brought, c)
		}
	}
	return brought, leftOut
}

// OutsideMatch is why a profile's policy is left out if no call could concern it.
const OutsideMatch = "none of its calls fits the profile's match"

// narrow keeps the methods that fit a pattern. On either side, none means all.
func narrow(methods, patterns []string) (kept []string, overlap bool) {
	if len(patterns) == 0 {
		return methods, true
	}
	if len(methods) == 0 {
		methods = method.Names()
	}
	for _, pattern := range patterns {
		kept = append(kept, matching(pattern, methods)...)
	}
	return kept, len(kept) > 0
}

// Harms returns a warning for each of the policies that is bad for the driver with this name,
// which may be empty. A driver that has been renamed is taken for that of its configured profile.
func (d *Driver) Harms(driver string, policies []*Policy) (warnings Problems) {
	known := profile.Of(driver)
	if entry := d.Profile; entry != nil {
		switch chosen := entry.For(driver); {
		case known == nil:
			known = chosen
		case chosen != known && chosen.Name != profile.Generic:
			warnings = append(warnings, entry.Entry.Problem(nil, fmt.Sprintf(
				"profile %s is for %s, but this driver is %s; write profile: auto", chosen.Name, chosen.Title, known.Title), "", nil))
		}
	}
	if known == nil {
		return nil
	}
	for _, p := range policies {
		for _, harm := range known.Harms {
			if harm.Applies(p.Use, p.SettingsJSON) {
				warnings = append(warnings, p.Problem(nil, fmt.Sprintf(
					"%s harms %s. %s See csiward profile show %s", harm.Subject(), known.Title, harm.Why, known.Name), "", nil))
			}
		}
	}
	return warnings
}
