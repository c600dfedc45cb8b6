package config_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
)

const acme = "title: Acme\ndrivers: [Acme.example]\n"

// withProfiles parses a config beside these files, which are given by their base names.
func withProfiles(text string, files map[string]string) (*config.Config, error) {
	return config.ParseWith(func(path string) ([]byte, error) {
		if content, ok := files[filepath.Base(path)]; ok {
			return []byte(content), nil
		}
		return nil, fs.ErrNotExist
	}, file, []byte(text), addresses())
}

func brings(p *profile.Profile) (names []string) {
	for _, brought := range p.Policies() {
		names = append(names, brought.Name+string(brought.Settings))
	}
	return names
}

func TestOwnProfilesBeatTheShippedOnes(t *testing.T) {
	c, err := withProfiles("policies: [{profile: auto}]\nprofiles: [acme.yaml, sub/nfs.YML, /abs/My EBS.json, Generic.yaml]", map[string]string{
		"acme.yaml":    "\ufefftitle: Acme\r\nDrivers: [Acme.example, '*.acme.example']\r\nnode: [health]\r\n",
		"nfs.YML":      "title: Our NFS\ndrivers: nfs.example\n",
		"My EBS.json":  `{"title": "Our EBS", "drivers": ["ebs.csi.aws.com"]}`,
		"Generic.yaml": "title: Others\nboth: [errors, {use: hold, everywhere: true, settings: {for: 1m}}]\n",
	})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.ProfileFiles, []string{"/etc/ward/acme.yaml", "/etc/ward/sub/nfs.YML", "/abs/My EBS.json", "/etc/ward/Generic.yaml"})
	d := c.Drivers[0]
	for driver, want := range map[string]string{
		"ACME.example": "Acme", "a.acme.example": "Acme", "nfs.example": "Our NFS", "nfs.csi.k8s.io": "NFS",
		"ebs.csi.aws.com": "Our EBS", "unknown.example": "Others", "smb.csi.k8s.io": "SMB",
	} {
		equal(t, d.ProfileFor(driver).Title, want)
	}
	equal(t, d.Profiles().Find("nfs").Title, "Our NFS")
	equal(t, d.Profiles().Find("nfs.csi.k8s.io").Name, "shipped-nfs")
	equal(t, d.Profiles().Find("my-ebs").Title, "Our EBS")
	equal(t, d.Profiles().Find("aws-ebs").Title, "Amazon EBS")

	const mountcheck, fallback = "mountcheck{expect: any, restage: true, probe: 1s, slow: report}", "readonly-fallback{when: failed, verify: false}"
	equal(t, brings(d.ProfileFor("acme.example")), []string{"hold{for: 1m}", "health", mountcheck, "republish", fallback})
	equal(t, brings(d.ProfileFor("unknown.example")), []string{"errors", "hold{for: 1m}", mountcheck, "republish", fallback})
	equal(t, brings(d.ProfileFor("smb.csi.k8s.io"))[1], "hold{for: 1m}")
	equal(t, brings(config.Shipped().Find("smb"))[1], "hold{for: 15m}")
	equal(t, d.ProfileFor("acme.example").Node[0].NeedsMounts, true)
}

func TestAProfilesTextStaysText(t *testing.T) {
	const message = "a, b: [c] #d {e}? \\d \"f\" 'g' é\u0085"
	c, err := withProfiles("profiles: acme.yaml", map[string]string{"acme.yaml": fmt.Sprintf(
		"title: \"A\\nbypass: true\\e[2J\"\ndrivers: a\nboth:\n  - use: retry\n    why: |\n      One\n      - use: limits\n    settings:\n      message: %+q\n"+
			"  - use: retry\n    name: plain\n    settings:\n      message: x,y:z [0]?\n      attempts: 04\n", message)})
	if err != nil {
		t.Fatal(err)
	}
	shown := mustParse(t, c.Drivers[0].ProfileFor("a").Text(), addresses())
	got := shown.Drivers[0].Policies
	equal(t, shown.Bypass, false)
	equal(t, got[0].SettingsJSON, mustParse(t, fmt.Sprintf("policies: [{use: retry, settings: {message: %+q}}]", message), addresses()).Drivers[0].Policies[0].SettingsJSON)
	equal(t, got[1].SettingsJSON, `{"message":"x,y:z [0]?","attempts":"04"}`)
}

func TestMistakesInAProfile(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "1: the file is empty",
		"drivers: a":                  "1: title is missing",
		"title: a":                    "1: drivers is missing",
		"title: a\ndrivers: []":       "2: drivers: is empty",
		"title: a\ndrivers: a*":       `2: drivers: "a*" is not a driver name`,
		acme + "node: [":              "3: ",
		acme + "nodes: [retry]":       `3: nodes: unknown key "nodes"; did you mean "node"?`,
		acme + "habits: [noStage]":    `3: habits: unknown key "habits"`,
		acme + "policies: [retry]":    "3: policies: a profile lists its policies by their calls",
		acme + "both: [retyr]":        `3: both[0]: unknown built-in "retyr"; did you mean "retry"?`,
		acme + "both: [{why: a}]":     "3: both[0]: names no policy",
		acme + "both: [{rules: [a]}]": "3: both[0].rules: a profile holds only built-ins",
		acme + "controller: rollback": "3: controller: rollback acts on none of this part's calls",

		acme + "both: [retry]\nnode: [retry]":                                    `4: node[0]: "retry" already names the policy on line 3`,
		acme + "both: [{use: retry, mode: observe}]":                             "3: both[0].mode: the config sets the mode",
		acme + "both: [{use: retry, match: {fsTypes: a}}]":                       "3: both[0].match: the config sets this",
		acme + "both: [{use: retry, attempts: 4}]":                               "3: both[0].attempts: unknown key",
		acme + "both: [{use: retry, everywhere: true}]":                          "3: both[0].everywhere: only generic",
		acme + "both:\n- use: retry\n  settings:\n    atempts: 4":                `6: both[0].settings.atempts: unknown setting "atempts"; did you mean "attempts"?`,
		acme + "both:\n- use: retry\n  settings:\n    message: (":                "6: both[0].settings.message: ",
		acme + "both: [" + strings.Repeat("retry, ", 51) + "]":                   "3: both: has 51 entries, and the limit is 50",
		acme + "harms: [{use: limits}]":                                          "3: harms[0]: why is missing",
		acme + "harms: [{why: a}]":                                               "3: harms[0]: a harm has either use",
		acme + "harms: [{use: errors, with: {rules.too: OK}, why: a}]":           `3: harms[0].with["rules.too"]: unknown setting "too"; did you mean "to"?`,
		acme + "harms: [{use: republish, without: {onFailure: succed}, why: a}]": `3: harms[0].without.onFailure: unknown value "succed"`,
	} {
		// The entry names a driver of the bad file, which is no second mistake.
		_, err := withProfiles("profiles: [acme.yaml]\npolicies: [{profile: acme.example}]", map[string]string{"acme.yaml": text})
		if err == nil || !strings.HasPrefix(err.Error(), "/etc/ward/acme.yaml:"+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestMistakesInTheListOfProfiles(t *testing.T) {
	files := map[string]string{
		"acme.yaml": acme, "ACME.yml": "title: b\ndrivers: b", "wide.yaml": "title: b\ndrivers: '*.example'", "auto.yaml": acme, "generic.yaml": acme,
		"big.yaml": "title: b\ndrivers: b\n#" + strings.Repeat("x", 1<<20-30),
	}
	for text, want := range map[string]string{
		"profiles: [acme.yaml, ACME.yml]":                     `c.yaml:1: profiles[1]: "/etc/ward/acme.yaml" is already the profile acme`,
		"profiles: [acme.yaml, wide.yaml]":                    `c.yaml:1: profiles[1]: "/etc/ward/acme.yaml" is already the profile of "*.example"`,
		"profiles: [acme.yaml, big.yaml]":                     "c.yaml:1: profiles[1]: with this file the profiles are over their limit of 1 MiB",
		"profiles: [" + strings.Repeat("a, ", 51) + "]":       "c.yaml:1: profiles: has 51 files, and the limit is 50",
		"profiles: [gone.yaml]":                               "c.yaml:1: profiles[0]: file does not exist",
		"profiles: [aws-ebs]":                                 "write - profile: aws-ebs under policies",
		"profiles: [{title: a}]":                              "c.yaml:1: profiles[0]: a profile is a file of its own",
		"profiles: [auto.yaml]":                               "auto.yaml:1: a profile has its file's name",
		"profiles: [generic.yaml]":                            "generic.yaml:2: drivers: generic is for every driver",
		"policies: [{profile: acme.yaml}]":                    "is a file; list it under profiles",
		"profiles: [acme.yaml]\npolicies: [{profile: acmee}]": `did you mean "acme"?`,
		"drivers: [{profiles: [acme.yaml]}]":                  "move it to the top level",
		"title: a":                                            "this is a profile, and no config",
	} {
		if _, err := withProfiles(text, files); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestTheProfileFlagAddsToTheFilesPolicies(t *testing.T) {
	flags := addresses()
	flags.Profile = "auto"
	c := mustParse(t, "policies: [limits]", flags)
	if d := c.Drivers[0]; d.Profile == nil || d.Profile.Name != "auto" || len(d.Policies) != 1 || len(c.Warnings) > 0 {
		t.Errorf("got %+v and %v", d, c.Warnings)
	}
	c = mustParse(t, "policies: [{profile: nfs, mode: observe}]", flags)
	if p := c.Drivers[0].Profile; p.Name != "nfs" || p.Entry.Mode != config.Observe || !strings.Contains(c.Warnings.Error(), "--profile has no effect") {
		t.Errorf("got %+v and %v", p, c.Warnings)
	}
}

func FuzzProfile(f *testing.F) {
	f.Add(acme + "both: [retry, {use: errors, settings: {rules: [{codes: 5, message: 'a, b', to: 14}]}}]\nharms: [{use: limits, with: {perNode: any}, why: a}]")
	f.Add(acme + "node:\n- use: retry\n  why: |\n    a\n    b\n  settings:\n    message: '- a: [b]'")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := withProfiles("profiles: acme.yaml", map[string]string{"acme.yaml": text})
		if err != nil {
			checkProblems(t, err)
			return
		}
		p := c.Drivers[0].Profiles()[0]
		for i, shown := range mustParse(t, p.Text(), addresses()).Drivers[0].Policies {
			equal(t, shown.SettingsJSON, p.Policies()[i].Settings.JSON())
		}
	})
}

func TestProfilesThatNoEntryUsesAreWarnedOf(t *testing.T) {
	for policies, want := range map[string]bool{"": true, "policies: [retry]": true, "policies: [{profile: auto}]": false} {
		c, err := withProfiles("profiles: [acme.yaml]\n"+policies, map[string]string{"acme.yaml": acme})
		if err != nil || strings.Contains(c.Warnings.Error(), "c.yaml:1: profiles: no entry uses these") != want {
			t.Errorf("%q: got %v and %v", policies, c.Warnings, err)
		}
	}
}

func TestAShownProfileIsAConfig(t *testing.T) {
	for _, shown := range []*profile.Profile{config.Shipped().Find("nfs"), config.Shipped().Find("nfs").Only(false)} {
		_, err := withProfiles("profiles: [a.yaml]", map[string]string{"a.yaml": shown.Text()})
		if err == nil || !strings.Contains(err.Error(), "this is a config, and no profile") || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v", err)
		}
	}
}
