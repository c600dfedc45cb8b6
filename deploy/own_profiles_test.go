package deploy_test

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
)

const ownProfile = `title: Acme
drivers: [disk.example]
node:
  - {use: diskcheck, settings: {deviceKey: path}}
  - {use: health, settings: {evict: true}}
`

func TestOwnProfilesAreCarried(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "elsewhere/My Acme.yml", "\ufeff"+strings.ReplaceAll(ownProfile, "\n", "\r\n"))
	write(t, dir, "elsewhere/config.yaml", "title: Other\ndrivers: [other.example]\nnode: [{use: retry}]\n")
	o := deploy.Options{NodeConfig: write(t, dir, "node.yaml", "Profiles: [elsewhere/My Acme.yml, elsewhere/config.yaml]\npolicies: [{profile: My-Acme}]\n")}
	out, _ := roundTrip(t, fixture(t, "node.yaml"), o)
	profiles := mounted(t, out, true).Profiles
	same(t, "the profiles", []string{"My-Acme", ownProfile, "config"}, []string{profiles[0].Name, profiles[0].Text, profiles[1].Name})

	write(t, dir, "elsewhere/config.yaml", "title: Other\ndrivers: [other.example]\nnode: [{use: deadline}]\n")
	out, notes := inject(t, out, o)
	contains(t, out+notes, "use: deadline", "!restarts")
	write(t, dir, "elsewhere/config.yaml", "title: Other\ndrivers: [other.example]\nnode: [{use: retries}]\n")
	refused(t, out, o, "elsewhere/config.yaml:3", `did you mean "retry"`)
}

func TestAnOwnProfileGetsWhatItNeeds(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "acme.yaml", ownProfile)
	for policies, want := range map[string][]string{
		"{profile: auto}":            {"csiward-dev", "pods/eviction"},
		"{profile: nfs}":             {"!csiward-dev", "!pods/eviction"},
		"{profile: auto, mode: off}": {"!csiward-dev", "!pods/eviction"},
		"{profile: auto}, {use: diskcheck, mode: off}, {use: health, settings: {every: 1m}}": {"!csiward-dev", "pods/eviction"},
		"{profile: acme}, diskcheck, {use: health, settings: {evict: false}}":                {"csiward-dev", "!pods/eviction"},
		"{profile: acme, mode: off}, {use: health, settings: {evict: true}}":                 {"!pods/eviction"},
	} {
		t.Run(policies, func(t *testing.T) {
			out, _ := inject(t, fixture(t, "node.yaml"), deploy.Options{NodeConfig: write(t, dir, "node.yaml", "profiles: acme.yaml\npolicies: ["+policies+"]\n")})
			contains(t, out, want...)
			mounted(t, out, true)
		})
	}
}
