package report

import (
	"cmp"
	"strings"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
)

// Profile is a driver's profile in a status.
type Profile struct {
	// Configured is auto, or the profile's name. The rest is empty until the driver has answered.
	Configured string `json:"configured"`
	Name       string `json:"name,omitempty"`
	// File is set for an operator's own profile.
	File     string           `json:"file,omitempty"`
	Policies []string         `json:"policies,omitempty"`
	LeftOut  []config.LeftOut `json:"leftOut,omitempty"`
}

func (d Driver) printProfile(p *page) {
	if in := d.Profile; in != nil {
		name := in.Name + prefixed(" from ", in.File)
		switch {
		case in.Name == "":
			p.line("  Profile: %s, once the driver has answered", in.Configured)
		case in.Configured != profile.Auto:
			p.line("  Profile: %s", name)
		case in.Name == profile.Generic:
			p.line("  Profile: %s, since this driver has none of its own", name)
		default:
			p.line("  Profile: %s, chosen by the driver's name", name)
		}
		for _, left := range in.LeftOut {
			p.line("    Its %s is left out: %s", left.Policy, left.Text())
		}
	}
	for _, warning := range d.Warnings {
		p.line("  WARNING: %s", warning)
	}
}

// Profiles is the answer to profile list.
type Profiles struct {
	Profiles []*profile.Profile `json:"profiles"`
}

// Text renders the list for a terminal.
func (l Profiles) Text() string {
	rows := [][]string{{"PROFILE", "DRIVER", "VERSION", "EVIDENCE", "POLICIES"}}
	for _, p := range l.Profiles {
		driver, version := "any other", "-"
		if len(p.Drivers) > 0 {
			driver = p.Drivers[0]
		}
		if p.Source != nil {
			version = cmp.Or(p.Source.Version, version)
		}
		var names []string
		for _, policy := range p.Policies() {
			names = append(names, policy.Name)
		}
		rows = append(rows, []string{p.Name, driver, version, cmp.Or(p.Evidence(), p.File, "-"), strings.Join(names, ", ")})
	}
	var p page
	for _, line := range align(rows) {
		p.line("%s", line)
	}
	return p.String()
}
