package broker_test

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/internal/slice"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

var update = flag.Bool("update", false, "rewrite the table of profiles in docs/drivers.md")

// resolved loads a config as a broker does once the driver has answered with this name.
func resolved(t *testing.T, text, driver string, seesMounts bool) *modules.Driver {
	t.Helper()
	flags := config.Flags{Endpoint: "/example/front.sock", CSIAddress: "/example/driver.sock", SeesMounts: seesMounts}
	c, err := config.Parse("config.yaml", []byte(text), flags)
	must(t, err)
	loaded := modules.NewPool("", slog.New(slog.DiscardHandler)).Load(t.Context(), c, modules.Options{NodeName: "node"})
	d := loaded[0].Resolve(t.Context(), driver, "node")
	t.Cleanup(d.Release)
	for _, p := range d.Loaded {
		must(t, p.Broken())
	}
	return d
}

func eachProfile(t *testing.T, check func(t *testing.T, p *profile.Profile, driver string)) {
	for _, p := range config.Shipped() {
		driver := "unknown.example"
		if len(p.Drivers) > 0 {
			driver = p.Drivers[0]
		}
		t.Run(p.Name, func(t *testing.T) { check(t, p, driver) })
	}
}

const auto = "policies: [{profile: auto}]\n"

func TestEveryProfileIsChosenByItsDriverAndLoadsWhole(t *testing.T) {
	eachProfile(t, func(t *testing.T, p *profile.Profile, driver string) {
		for _, pattern := range p.Drivers {
			if name := strings.Replace(pattern, "*", "rook-ceph", 1); config.Shipped().Of(name) != p {
				t.Errorf("%s does not get this profile", name)
			}
		}
		d := resolved(t, auto, driver, true)
		if r := d.Resolved; r.Profile != p || len(r.LeftOut) > 0 || len(r.Harms) > 0 || len(r.Brought) == 0 {
			t.Errorf("got profile %s with %v, left out %v, harms %v", r.Profile.Name, r.Brought, r.LeftOut, r.Harms)
		}
		blind := resolved(t, auto, driver, false)
		for _, loaded := range slices.Concat(d.Loaded, blind.Loaded) {
			if len(loaded.Warnings) > 0 {
				t.Errorf("%s warns: %v", loaded.Config.Name, loaded.Warnings)
			}
		}
		var want []string
		for _, wanted := range p.Policies() {
			if !wanted.NeedsMounts {
				want = append(want, wanted.Name)
			}
		}
		if !slices.Equal(blind.Resolved.Brought, want) {
			t.Errorf("without seesMounts it brings %v, but the file promises %v; set needsMounts", blind.Resolved.Brought, want)
		}
	})
}

func TestEveryProfileGivesItsReasonsAndItsSource(t *testing.T) {
	eachProfile(t, func(t *testing.T, p *profile.Profile, _ string) {
		if s := p.Source; p.Name != profile.Generic &&
			(s == nil || s.Repository == "" || s.Version == "" || s.Commit == "" || len(s.Files) == 0 || len(p.Drivers) == 0 || len(played(t, p).Habits) == 0) {
			t.Error("it needs drivers, all keys of source, and habits in testdata/drivers.yaml")
		}
		reasons := []string{p.Title + "."}
		for _, wanted := range p.Policies() {
			reasons = append(reasons, wanted.Why)
		}
		for _, harm := range p.Harms {
			reasons = append(reasons, harm.Why)
		}
		for _, reason := range reasons {
			if len(reason) < 2 || !strings.HasSuffix(reason, ".") || strings.Contains(reason, "\n") {
				t.Errorf("%q is not a sentence on one line", reason)
			}
		}
	})
}

var fallback = profile.Harm{Use: "readonly", With: map[string]string{"when": "failed"}}

func TestEveryProfileHasTheCuresThatAreSafeOnAnyDriverUnlessTheyHarmItsOwn(t *testing.T) {
	restages := profile.Harm{Use: "mountcheck", With: map[string]string{"restage": "true", "slow": "report"}}
	harmed := map[string]string{"smb": "readonly", "azure-blob": "readonly", "gcs-fuse": "mountcheck"}
	eachProfile(t, func(t *testing.T, p *profile.Profile, driver string) {
		loaded := resolved(t, auto, driver, true).Loaded
		for _, cure := range []profile.Harm{restages, fallback, {Use: "hold"}, {Use: "republish"}} {
			has := slices.ContainsFunc(loaded, func(l *modules.Policy) bool {
				return l.Mode == config.Enforce && l.Config.FromProfile && cure.Applies(l.Config.Use, l.Config.SettingsJSON)
			})
			if want := harmed[p.Name] != cure.Use; has != want {
				t.Errorf("it has %s: %t, want %t", cure.Subject(), has, want)
			}
		}
	})
}

func TestNoProfileRefusesWhatAnOperatorMayIntend(t *testing.T) {
	forbidden := []profile.Harm{
		{Use: "limits"}, {Use: "attachlimit"},
		{Use: "readonly", With: map[string]string{"force": "any"}},
		{Use: "health", With: map[string]string{"evict": "any"}},
		{Use: "diskcheck", With: map[string]string{"deviceKey": "any"}},
		{Use: "diskcheck", With: map[string]string{"identity": "refuse"}},
	}
	eachProfile(t, func(t *testing.T, _ *profile.Profile, driver string) {
		for _, p := range resolved(t, auto, driver, true).Loaded {
			if p.Config.Use == "readonly" && p.Mode != config.Observe && !fallback.Applies(p.Config.Use, p.Config.SettingsJSON) {
				t.Error("readonly enforces on calls that succeed")
			}
			for _, harm := range forbidden {
				if harm.Applies(p.Config.Use, p.Config.SettingsJSON) {
					t.Errorf("it brings %s", harm.Subject())
				}
			}
		}
	})
}

func configure(use, settings string) (policy.Policy, *policy.Manifest) {
	p := policies.New(use)
	return p, policy.Configure(p, &policy.Config{SettingsJson: settings, SeesMounts: true, Methods: method.Names()}, func(string) {})
}

func TestOnlyDriversWhoseRepeatedAttachIsHarmlessGetAttachments(t *testing.T) {
	const attaches, lists, listsNodes = "PUBLISH_UNPUBLISH_VOLUME", "LIST_VOLUMES", "LIST_VOLUMES_PUBLISHED_NODES"
	capabilities := map[string][]string{"aws-ebs": {attaches}, "hetzner": {attaches, lists}, "mayastor": {attaches, lists}}
	eachProfile(t, func(t *testing.T, p *profile.Profile, driver string) {
		loaded := slice.Find(resolved(t, auto, driver, false).Loaded, func(l *modules.Policy) bool { return l.Config.Use == "attachments" })
		has, harmless := capabilities[p.Name]
		if (loaded != nil) != harmless {
			t.Fatalf("it has attachments: %t, want %t", loaded != nil, harmless)
		}
		if !harmless {
			return
		}
		attachments, _ := configure(loaded.Config.Use, loaded.Config.SettingsJSON)
		added := attachments.Decide(&policy.Event{
			Phase: policy.Phase_AFTER, Method: policy.ControllerGetCapabilities, Driver: &policy.Driver{ControllerCapabilities: has},
		}).GetEditReply().GetAddCapabilities()
		if all := slices.Concat(has, added); !slices.Equal(all, []string{attaches, lists, listsNodes}) {
			t.Errorf("the attacher is told %v, and would not repeat an attach", all)
		}
	})
}

func TestNoExampleAdvisesWhatHarmsADriverOfItsKind(t *testing.T) {
	disks := []string{"aws-ebs", "azure-disk", "cinder", "digitalocean", "gce-pd", "hetzner", "vsphere"}
	for example, profiles := range map[string][]string{
		"cloud-block-controller": disks, "cloud-block-node": disks,
		"fuse":               {"azure-blob", "cephfs", "csi-rclone", "juicefs", "k8s-csi-s3", "mountpoint-s3"},
		"network-filesystem": {"aws-efs", "azure-file", "nfs", "smb"},
		"secrets":            {"secrets-store", "spiffe"},
	} {
		text, err := os.ReadFile("../deploy/examples/" + example + ".yaml")
		must(t, err)
		for _, name := range profiles {
			if harms := resolved(t, string(text), config.Shipped().Named(name).Drivers[0], false).Resolved.Harms; len(harms) > 0 {
				t.Errorf("%s: %v", example, harms)
			}
		}
	}
}

// An operator's own profile is checked further: its settings, its parts and its harms.
func TestEveryProfileIsAGoodOwnProfile(t *testing.T) {
	eachProfile(t, func(t *testing.T, p *profile.Profile, _ string) {
		own, err := config.ReadProfile("../policies/profiles/" + p.Name + ".yaml")
		must(t, err)
		if own.File = ""; !reflect.DeepEqual(own, p) {
			t.Errorf("got  %+v\nwant %+v", own, p)
		}
	})
}

// playedDriver is how the tests play a profile's driver.
type playedDriver struct {
	Habits        []string
	Variants      map[string][]string
	HabitErrors   map[string]string                        `yaml:"habitErrors"`
	PassingErrors []struct{ Method, Code, Message string } `yaml:"passingErrors"`
	LastingErrors []struct{ Method, Code, Message string } `yaml:"lastingErrors"`
}

func played(t *testing.T, p *profile.Profile) playedDriver {
	text, err := os.ReadFile("../policies/profiles/testdata/drivers.yaml")
	must(t, err)
	var all map[string]playedDriver
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	must(t, decoder.Decode(&all))
	d, ok := all[p.Name]
	if !ok || len(all) != len(config.Shipped()) {
		t.Fatal("testdata/drivers.yaml must have one entry for each profile")
	}
	return d
}

func TestEveryProfileRetriesItsDriversPassingErrorsOnly(t *testing.T) {
	eachProfile(t, func(t *testing.T, p *profile.Profile, driver string) {
		d, samples := resolved(t, auto, driver, true), played(t, p)
		for i, sample := range slices.Concat(samples.PassingErrors, samples.LastingErrors) {
			code, ok := policy.ParseCode(sample.Code)
			if !ok || method.Find(sample.Method) == nil {
				t.Fatalf("%v has an unknown method or code", sample)
			}
			retried := slices.ContainsFunc(d.Loaded, func(loaded *modules.Policy) bool {
				c := loaded.Config
				if c.Use != "retry" || len(c.Match.Methods) > 0 && !slices.Contains(c.Match.Methods, sample.Method) {
					return false
				}
				retry, _ := configure(c.Use, c.SettingsJSON)
				return retry.Decide(&policy.Event{
					Phase: policy.Phase_AFTER, Method: sample.Method, Attempt: 1,
					Outcome: &policy.Outcome{Code: code, Message: sample.Message, Delivery: policy.Delivery_ANSWERED},
				}).GetRetry() != nil
			})
			if passing := i < len(samples.PassingErrors); retried != passing {
				t.Errorf("%v: retried is %t", sample, retried)
			}
		}
	})
}

func TestEveryProfileIsShownAsAConfigThatDoesTheSame(t *testing.T) {
	describe := func(d *modules.Driver) (all []config.Policy) {
		for _, p := range d.Loaded {
			c := p.Config
			all = append(all, config.Policy{Name: c.Name, Use: c.Use, SettingsJSON: c.SettingsJSON, Mode: c.Mode, Match: c.Match, SkipOnError: c.SkipOnError})
		}
		return all
	}
	eachProfile(t, func(t *testing.T, p *profile.Profile, driver string) {
		if got, want := describe(resolved(t, p.Text(), driver, false)), describe(resolved(t, auto, driver, true)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngives %+v\nwant  %+v", p.Text(), got, want)
		}
		if text := p.Only(false).Text(); resolved(t, text, driver, false).SeesMounts {
			t.Errorf("a controller cannot run\n%s", text)
		}
	})
}

func TestTheDriversPageHasEveryProfileAsItIs(t *testing.T) {
	const path, start, end = "../docs/drivers.md", "-update -->\n", "<!-- End of the table -->"
	page, err := os.ReadFile(path)
	must(t, err)
	before, rest, _ := strings.Cut(string(page), start)
	_, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s has lost the comments around its table", path)
	}
	table := "\n| Driver | Policies | Known harms | Evidence |\n|---|---|---|---|\n"
	read, ran := 0, 0
	for _, p := range config.Shipped() {
		table += tableRow(p)
		if p.Source != nil {
			read++
		}
		if p.Ran != "" {
			ran++
		}
	}
	if count := fmt.Sprintf("%d of the %d drivers' profiles have been run", ran, read); !strings.Contains(before, count) {
		t.Errorf("%s must say that %s", path, count)
	}
	switch want := before + start + table + "\n" + end + after; {
	case *update:
		must(t, os.WriteFile(path, []byte(want), 0o600))
	case string(page) != want:
		t.Errorf("%s differs from the profiles; run go test ./broker -run Profile -update", path)
	}
}

// tableRow leaves the settings, the reasons and the source to csiward profile show.
func tableRow(p *profile.Profile) string {
	driver := []string{fmt.Sprintf("[%s](../policies/profiles/%s.yaml)", p.Title, p.Name)}
	for _, name := range p.Drivers {
		driver = append(driver, "`"+name+"`")
	}
	var does, harms []string
	for i, part := range [][]profile.Policy{p.Both, p.Node, p.Controller} {
		var names []string
		for _, wanted := range part {
			if wanted.Everywhere && p.Name != profile.Generic {
				continue // the page says so once
			}
			name := "`" + wanted.Name + "`"
			if wanted.Observe {
				name += " (observes)"
			}
			names = append(names, name)
		}
		if names != nil {
			does = append(does, []string{"", "Nodes: ", "Controllers: "}[i]+strings.Join(names, ", "))
		}
	}
	for _, harm := range p.Harms {
		harms = append(harms, harm.Subject())
	}
	evidence := []string{"Tested on every habit."}
	if s := p.Source; s != nil {
		evidence = []string{s.Version, cmp.Or(p.Ran, "Not run.")}
	}
	row := "|"
	for _, cell := range [][]string{driver, does, harms, evidence} {
		row += " " + strings.ReplaceAll(strings.Join(cell, "<br>"), "|", `\|`) + " |"
	}
	return row + "\n"
}
