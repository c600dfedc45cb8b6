package config

import (
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/internal/slice"
)

// Heir is a policy of the config that replaces one of a profile's, with what it has taken over.
type Heir struct {
	Policy
	// Retuned is set if it is the same built-in, and Narrowed if its match is not its own.
	Retuned, Narrowed bool
	// Inherited continues the sentence "The policy …".
	Inherited string
}

func (p *Policy) gives(key string) bool { return p.node.Get(key).IsSet() }

func (p *Policy) replaces(from *profile.Profile) (replaced profile.Policy, ok bool) {
	replaced = slice.Find(from.PoliciesHere(), func(other profile.Policy) bool { return other.Name == p.Name })
	return replaced, replaced.Name != ""
}

// evicts reports whether the policy inherits under any profile: where a canary
// evicts must not depend on which one the driver turns out to have.
func (p *Policy) evicts() bool {
	return profile.Harm{Use: "health", With: map[string]string{"evict": profile.AnyValue}}.Applies(p.Use, p.SettingsJSON)
}

// inheritModes does what does not have to wait for the driver's name, nor for a module to say what it can refuse.
func (d *Driver) inheritModes() {
	candidates := d.Candidates()
	for i := range d.Policies {
		p := &d.Policies[i]
		always := !slices.ContainsFunc(candidates, func(c *profile.Profile) bool { _, ok := p.replaces(c); return !ok })
		if p.Use != "" && len(candidates) > 0 && (always || p.evicts()) {
			p.inheritMode(&d.Profile.Entry)
		}
	}
}

func (p *Policy) inheritMode(entry *Policy) (taken []string) {
	if !p.gives("mode") && entry.Mode != Enforce {
		p.Mode, taken = entry.Mode, append(taken, "mode: "+string(entry.Mode))
	}
	if !p.gives("enforceOn") && entry.EnforceOn != nil {
		p.EnforceOn, taken = entry.EnforceOn, append(taken, "enforceOn: "+entry.node.Get("enforceOn").Flow())
	}
	return taken
}

// Inherit returns what p becomes under this profile, or nil if it neither replaces one of its policies nor evicts.
// With ownSettings it takes none of the profile's, for where the two do not go together.
func (d *Driver) Inherit(p Policy, from *profile.Profile, ownSettings bool) *Heir {
	old, ok := p.replaces(from)
	if !ok && !p.evicts() {
		return nil
	}
	h, entry := &Heir{Policy: p, Retuned: p.Use == old.Use}, &d.Profile.Entry
	taken := h.inheritMode(entry)
	if !p.gives("match") && entry.gives("match") {
		h.Match, h.Narrowed, taken = entry.Match, true, append(taken, "match: "+entry.node.Get("match").Flow())
	}
	// A rule or a module gives orders, which must not fail open because of its name.
	if h.Retuned {
		taken = append(taken, h.retune(old, ownSettings)...)
	}
	var says []string
	if len(taken) > 0 {
		says = append(says, "takes "+strings.Join(taken, ", "))
	}
	if old.Observe && h.Mode == Enforce {
		says = append(says, "enforces where the profile's would only observe")
	}
	if _, unasked := h.orders(); unasked != "" && h.FromProfile {
		says = append(says, "gives no orders unless you set "+unasked)
	}
	if p.Mode != Off || !p.gives("mode") {
		h.Inherited = strings.Join(says, ", and ")
	}
	return h
}

// retune has the policy take over what the profile says of the same built-in.
func (h *Heir) retune(old profile.Policy, ownSettings bool) (taken []string) {
	hasSettings := h.SettingsJSON != ""
	if !h.gives("onError") {
		h.SkipOnError, taken = true, append(taken, "onError: skip")
	}
	if !ownSettings {
		taken = append(taken, h.inheritSettings(old.Settings)...)
	}
	if old.Observe {
		return taken // To enforce it is the operator's own idea, with all that it does by default.
	}
	asked, unasked := h.orders()
	h.FromProfile = unasked != "" || !hasSettings
	if methods, overlap := narrow(h.Match.Methods, old.Methods); len(old.Methods) > 0 && overlap && !asked && !h.gives("match") {
		h.Match.Methods, h.Narrowed, taken = methods, true, append(taken, "methods: ["+strings.Join(old.Methods, ", ")+"]")
	}
	return taken
}

// inheritSettings adds the keys that the policy does not have. One without a value stays so, and gets the built-in's default.
func (p *Policy) inheritSettings(old profile.Settings) (taken []string) {
	own := p.node.Get("settings")
	var pairs []string
	for _, entry := range yamldoc.Parse("", []byte(old)).Root.Entries() {
		if own.Get(entry.Key()) == nil {
			pairs = append(pairs, entry.Key()+": "+entry.Flow())
		}
	}
	if len(pairs) == 0 {
		return nil
	}
	inherited := "{" + strings.Join(pairs, ", ") + "}"
	added := profile.Settings(inherited).JSON()
	if p.SettingsJSON != "" {
		added = strings.TrimSuffix(p.SettingsJSON, "}") + "," + added[1:]
	}
	p.SettingsJSON = added
	return []string{"settings: " + inherited}
}

// orders looks for the built-ins' checks that are orders (G13). It reports whether the
// operator has set one, and names the key of one that the operator has not.
func (p *Policy) orders() (asked bool, unasked string) {
	type values = map[string]string
	for _, order := range []struct {
		use, key      string
		with, without values
	}{
		{"mountcheck", "expect", nil, values{"expect": "any"}},
		{"mountcheck", "stage", values{"stage": "mount"}, nil},
		{"readonly", "verify", values{"verify": "true"}, nil},
		{"readonly", "verify", nil, values{"verify": "false", "when": "failed"}},
		{"readonly", "block", values{"block": "reject"}, nil},
		{"hold", "codes", values{"codes": profile.AnyValue}, nil},
		{"hold", "message", values{"message": profile.AnyValue}, nil},
		{"diskcheck", "identity", values{"identity": "refuse"}, nil},
		{"confirm", "for", values{"for": profile.AnyValue}, nil},
	} {
		switch {
		case !(profile.Harm{Use: order.use, With: order.with, Without: order.without}).Applies(p.Use, p.SettingsJSON):
		case p.node.Get("settings").Get(order.key).IsSet():
			asked = true
		default:
			unasked = order.key
		}
	}
	return asked, unasked
}
