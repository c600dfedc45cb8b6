package profile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/wildcard"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/internal/slice"
)

// Set is the profiles to choose from. Of two for one driver the first wins. They are shared, and must not be changed.
type Set []*Profile

// NewSet takes profiles as their files have them, with the shipped ones last. One whose name is taken is
// kept under another, if a driver would lose it. Each gets the policies that a generic one has for
// everywhere, also one that is not kept: no file drops those by saying nothing.
func NewSet(files []*Profile) Set {
	var set Set
	for _, file := range files {
		p := *file
		if set.Named(p.Name) != nil {
			if !slices.ContainsFunc(p.Drivers, func(driver string) bool { return set.Of(driver) == nil }) {
				continue
			}
			p.Name = "shipped-" + p.Name
		}
		for _, generic := range files {
			if generic.Name == Generic {
				p.Both = slices.Concat(p.Both, p.lacks(generic.Both))
				p.Node = slices.Concat(p.Node, p.lacks(generic.Node))
				p.Controller = slices.Concat(p.Controller, p.lacks(generic.Controller))
			}
		}
		set = append(set, &p)
	}
	return set
}

// lacks returns the policies for every profile that this one neither has its own of, nor is harmed by.
func (p *Profile) lacks(part []Policy) []Policy {
	return slices.DeleteFunc(slices.Clone(part), func(common Policy) bool {
		return !common.Everywhere || slices.ContainsFunc(p.Policies(), func(own Policy) bool { return own.Name == common.Name }) ||
			slices.ContainsFunc(p.Harms, func(h Harm) bool { return h.Use == common.Use && h.Applies(common.Use, common.Settings.JSON()) })
	})
}

// Of returns the driver's own profile, or nil.
func (s Set) Of(driver string) *Profile {
	return slice.Find(s, func(p *Profile) bool { return driver != "" && wildcard.Any(p.Drivers, strings.ToLower(driver)) })
}

// Named returns the profile with this name, or nil.
func (s Set) Named(name string) *Profile {
	return slice.Find(s, func(p *Profile) bool { return yamldoc.Fold(p.Name) == yamldoc.Fold(name) })
}

// Find returns the profile with this name or for this driver, or nil.
func (s Set) Find(name string) *Profile { return cmp.Or(s.Named(name), s.Of(name)) }

// Names returns the profiles' names, and those of their drivers that are no patterns.
func (s Set) Names() []string {
	var names []string
	for _, p := range s {
		names = append(append(names, p.Name), p.Drivers...)
	}
	return slices.Compact(slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, "*") }))
}

// Unknown is the message for a name that is none of the valid ones.
func Unknown(name string, valid []string) string {
	if _, near := yamldoc.Nearest(name, valid); near {
		return yamldoc.Unknown("there is no profile", name, valid) + " csiward profile list shows them all"
	}
	return "there is no profile " + yamldoc.Quote(name) + "; use generic, or one that csiward profile list shows"
}
