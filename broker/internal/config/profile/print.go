package profile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/internal/printable"
)

// Only returns the profile without the part for controllers, or without that for nodes.
func (p *Profile) Only(node bool) *Profile {
	part := *p
	if node {
		part.Controller = nil
	} else {
		part.Node = nil
	}
	return &part
}

// Text returns a config that does what the profile does, with its reasons as comments.
func (p *Profile) Text() string {
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(printable.Line(fmt.Sprintf(format, args...)) + "\n")
	}
	line("# Profile %s: %s", p.Name, p.Title)
	if len(p.Drivers) > 0 {
		line("# Drivers: %s", strings.Join(p.Drivers, ", "))
	}
	if p.File != "" {
		line("# Source: %s", p.File)
	} else if s := p.Source; s != nil {
		line("# Source: %s %s (%s), %s. %s", s.Repository, s.Version, s.Commit, p.Evidence(), p.Ran)
	}
	for _, h := range p.Harms {
		line("# Harmful: %s. %s", h.Subject(), h.Why)
	}
	policies, indent := p.Policies(), ""
	if slices.ContainsFunc(policies, func(p Policy) bool { return p.Use == "mountcheck" }) {
		line("# In a config of your own, mountcheck's expect is an order, and holds a pod until you lift it.")
	}
	if slices.ContainsFunc(policies, func(p Policy) bool { return p.NeedsMounts }) {
		line("drivers:")
		line("  - seesMounts: true")
		indent = "    "
	}
	if len(policies) == 0 {
		line("policies: []")
	} else {
		line("%spolicies:", indent)
	}
	for _, policy := range policies {
		for _, entry := range policy.lines() {
			line("%s  %s", indent, entry)
		}
	}
	return strings.ReplaceAll(text.String(), " \n", "\n")
}

func (p Policy) lines() []string {
	var lines []string
	if p.Why != "" {
		lines = append(lines, "# "+p.Why)
	}
	lines = append(lines, "- use: "+p.Use)
	add := func(set bool, key, value string) {
		if set {
			lines = append(lines, "  "+key+": "+value)
		}
	}
	add(p.Name != p.Use, "name", p.Name)
	add(p.Observe, "mode", "observe")
	add(len(p.Methods) > 0, "match", "{methods: ["+strings.Join(p.Methods, ", ")+"]}")
	add(true, "onError", "skip")
	add(p.Settings != "", "settings", string(p.Settings))
	return lines
}
