package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
)

const suggestionHeader = `# Suggested by csiward doctor. Everything here only observes: the log and explain show what it would do.
# This is not the config in force. Merge it into yours, or the policies that you enforce now will stop.
version: 1
`

// suggest returns a config with each driver's profile, and the cures that the profile lacks.
// One driver's addresses are left to the flags, as in a config for inject.
func suggest(exams []*exam) string {
	text := []byte(suggestionHeader)
	line := func(format string, args ...any) { text = fmt.Appendf(text, format+"\n", args...) }
	if files := ownProfiles(exams); len(files) > 0 {
		line("profiles: [%s]", strings.Join(files, ", "))
	}
	line("drivers:")
	for _, e := range exams {
		d := e.driver
		line("  - seesMounts: %t", d.Config.SeesMounts)
		if len(exams) > 1 {
			instances := make([]string, len(d.Config.Instances))
			for i, address := range d.Config.Instances {
				instances[i] = quote(address)
			}
			line("    listen: %s", quote(d.Listen))
			line("    instances: [%s]", strings.Join(instances, ", "))
		}
		line("    policies:")
		for _, c := range e.cures {
			if d.profileBrings(c.use) {
				line("      # The profile brings %s, which %s.", c.use, c.does)
			}
		}
		line("      - profile: %s", cmp.Or(d.Config.Profile, &config.Profile{Name: profile.Auto}).Name)
		line("        mode: observe")
		for _, c := range e.cures {
			if d.profileBrings(c.use) {
				continue
			}
			line("      # It %s.", c.does)
			line("      - use: %s", c.use)
			line("        mode: observe")
			if c.settings != "" {
				line("        settings: %s", c.settings)
			}
		}
	}
	return string(text)
}

// ownProfiles returns the quoted paths of the config's profile files, which all its drivers share.
func ownProfiles(exams []*exam) (files []string) {
	for _, e := range exams[:min(1, len(exams))] {
		for _, p := range e.driver.Config.WithOwn {
			if p.File != "" {
				files = append(files, quote(p.File))
			}
		}
	}
	return files
}
