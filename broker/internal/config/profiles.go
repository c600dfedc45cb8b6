package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/slice"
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
	name := declare(profileKey, &p.Name, r.profileName(),
		"The policies that help the driver: auto (by the driver's name), a profile's or a driver's name, or generic.").notEmpty()
	shared := slice.Filter(r.policyKeys(&p.Entry), func(k key) bool { return k.name == "mode" || k.name == "enforceOn" || k.name == "match" })
	return append([]key{name}, shared...)
}

// Profiles returns those that the driver can get.
func (d *Driver) Profiles() profile.Set { return orShipped(d.WithOwn) }

func (r reader) profileName() value[string] {
	return value[string]{schema{Type: []string{"string"}}, func(n *yamldoc.Node) (string, bool) {
		name, ok := n.Text()
		if !ok || yamldoc.Fold(name) == profile.Auto {
			return profile.Auto, ok
		}
		all := orShipped(r.own.all)
		if p := all.Find(strings.TrimSpace(name)); p != nil {
			return p.Name, true
		}
		if yamldoc.IsFile(name) {
			n.Problem("%s is a file; list it under profiles, at the top level, and write profile: auto here", yamldoc.Quote(name))
		} else if !r.own.incomplete {
			n.Problem("%s", profile.Unknown(name, append(all.Names(), profile.Auto)))
		}
		return "", false
	}}
}

// shippedOnly is the schema of a file without profiles of its own, in which a profile's name can be checked.
func shippedOnly() *schema {
	name := schema{AnyOf: []schema{enumSchema(append([]string{profile.Auto}, Shipped().Names()...))}}
	for _, p := range Shipped() {
		for _, driver := range p.Drivers {
			if suffix, ok := strings.CutPrefix(driver, "*"); ok {
				name.AnyOf = append(name.AnyOf, schema{Type: []string{"string"}, Pattern: strings.ReplaceAll(suffix, ".", `\.`) + "$"})
			}
		}
	}
	list := listSchema(schema{Properties: map[string]schema{profileKey: name}})
	return &schema{Properties: map[string]schema{"policies": list, "drivers": listSchema(schema{Properties: map[string]schema{"policies": list}})}}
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

// addFlags adds what --profile and --policy name, unless the list has it already.
func (r reader) addFlags(list *policyEntries) {
	if flag := r.doc.Flag("--profile", r.flags.Profile); flag.IsSet() && list.profile == nil {
		if name, ok := r.profileName().read(flag); ok {
			list.profile = &Profile{Name: name, Entry: Policy{Mode: Enforce, node: flag}}
		}
	}
	flags := slice.Map(r.flags.Policies, func(name string) *yamldoc.Node { return r.doc.Flag("--policy "+name, name) })
	list.policies = append(list.policies, slices.DeleteFunc(r.policies(flags), func(flag Policy) bool {
		return slices.ContainsFunc(list.policies, func(p Policy) bool { return p.Name == flag.Name || p.Use == flag.Use })
	})...)
}

// idleFlags warns of a --profile or --policy that the file overrules. An error would
// cost the broker the file's policies too.
func (r reader) idleFlags(drivers []driverEntry) (warnings Problems) {
	const several = "has no effect, since the file has several drivers; move it into the policies of the driver that it is for"
	switch entry := drivers[0].entries.profile; {
	case r.flags.Profile == "":
	case len(drivers) > 1:
		warnings = append(warnings, Problem{Key: "--profile", Message: several})
	case entry != nil && entry.Entry.node.Line() > 0:
		warnings = append(warnings, entry.Entry.Problem("--profile has no effect beside this entry; remove one of them"))
	}
	if len(r.flags.Policies) > 0 && len(drivers) > 1 {
		warnings = append(warnings, Problem{Key: "--policy", Message: several})
	}
	return warnings
}

// ProfileFor returns the profile that the driver gets if it has this name. With no entry, that is what auto would give.
func (d *Driver) ProfileFor(name string) *profile.Profile {
	all := d.Profiles()
	if d.Profile != nil && d.Profile.Name != profile.Auto {
		return all.Find(d.Profile.Name)
	}
	return cmp.Or(all.Of(name), all.Find(profile.Generic))
}

// Candidates returns the profiles of which the driver will get one, as far as the config tells.
func (d *Driver) Candidates() profile.Set {
	switch {
	case d.Profile == nil:
		return nil
	case d.Profile.Name == profile.Auto && d.Name == "":
		return d.Profiles()
	default:
		return profile.Set{d.ProfileFor(d.Name)}
	}
}

// LeftOut is a policy of a profile that does not run.
type LeftOut struct {
	Policy string `json:"policy"`
	Why    string `json:"why"`
	// Inherited says what the policy that replaces it has taken over.
	Inherited string `json:"inherited,omitempty"`
}

// Text is the reason, and what follows from it.
func (l LeftOut) Text() string { return strings.TrimSuffix(l.Why+", which "+l.Inherited, ", which ") }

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
			leftOut = append(leftOut, LeftOut{Policy: c.Name, Why: "the config has its own"})
		case wanted.NeedsMounts && !d.SeesMounts:
			leftOut = append(leftOut, LeftOut{Policy: c.Name, Why: "it is for nodes, and needs seesMounts"})
		case !overlap:
			leftOut = append(leftOut, LeftOut{Policy: c.Name, Why: OutsideMatch})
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
	known := d.Profiles().Of(driver)
	if entry := d.Profile; entry != nil {
		switch chosen := d.ProfileFor(driver); {
		case known == nil:
			known = chosen
		case chosen != known && chosen.Name != profile.Generic:
			warnings = append(warnings, entry.Entry.Problem(fmt.Sprintf(
				"profile %s is for %s, but this driver is %s; write profile: auto", chosen.Name, chosen.Title, known.Title)))
		}
	}
	if known == nil {
		return nil
	}
	for _, p := range policies {
		_, attaches := narrow(p.Match.Methods, []string{"Controller*"})
		for _, harm := range known.Harms {
			if harm.Applies(p.Use, p.SettingsJSON) && (!harm.OnControllers || attaches && !d.SeesMounts) {
				warnings = append(warnings, p.Problem(fmt.Sprintf(
					"%s harms %s. %s See csiward profile show %s", harm.Subject(), known.Title, harm.Why, cmp.Or(known.File, known.Name))))
			}
		}
	}
	return warnings
}
