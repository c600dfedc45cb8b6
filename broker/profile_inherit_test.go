package broker_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/serve"
)

// inForce describes the first policy, which is the config's own.
func inForce(d *modules.Driver) string {
	p := d.Loaded[0]
	c := p.Config
	words := []string{string(p.Mode), c.SettingsJSON, strings.Join(c.Match.VolumeIDs, ","), strings.Join(c.Match.FsTypes, ",")}
	if len(c.Match.Methods) > 0 {
		words = append(words, map[bool]string{true: "nodes", false: "controllers"}[strings.HasPrefix(c.Match.Methods[0], "Node")])
	}
	if c.SkipOnError {
		words = append(words, "skip")
	}
	if c.FromProfile {
		words = append(words, "no-orders")
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestAPolicyThatReplacesOneOfAProfilesInherits(t *testing.T) {
	const (
		evict  = "{use: health, settings: {evict: true}}"
		canary = "enforceOn: {nodes: other}"
		nfs    = "nfs.csi.k8s.io"
		rule   = "{name: hold, rules: [{methods: %s, reject: {code: FailedPrecondition, message: refused}}]}"
	)
	for _, c := range []struct{ driver, own, entry, want string }{
		{ebs, evict, canary, `observe {"evict":true} nodes skip`},
		{ebs, evict, "enforceOn: {nodes: node}", `enforce {"evict":true} nodes skip`},
		{ebs, evict, "mode: observe", `observe {"evict":true} nodes skip`},
		{ebs, evict, "mode: off", `off {"evict":true} nodes skip`},
		{unknown, evict, canary, `observe {"evict":true}`},
		{unknown, evict, "mode: observe", `observe {"evict":true}`},
		{unknown, evict, "enforceOn: {nodes: node}", `enforce {"evict":true}`},
		{unknown, evict, "match: {volumeIds: a}", `enforce {"evict":true} a`},
		{unknown, evict, "match: {methods: CreateVolume}", `off {"evict":true} controllers`},
		{unknown, "{use: health, match: {fsTypes: xfs}, settings: {evict: true}}", "match: {volumeIds: a}", `enforce {"evict":true} xfs`},
		{unknown, "{use: health, mode: enforce, settings: {evict: true}}", "mode: observe", `enforce {"evict":true}`},
		{unknown, "{use: health, settings: {evict: false}}", canary, `enforce {"evict":false}`},
		{ebs, "{use: health, name: mine}", canary, "enforce"},

		{ebs, "{use: retry, mode: enforce}", "mode: observe", "enforce skip no-orders"},
		{ebs, "{use: retry, mode: enforce}", canary, "observe skip no-orders"},
		{ebs, "{use: retry, enforceOn: {nodes: node}}", canary, "enforce skip no-orders"},
		{ebs, "{use: retry, enforceOn: {nodes: node}}", "mode: observe", "observe skip no-orders"},
		{ebs, "{use: retry, onError: reject}", "", "enforce no-orders"},

		{ebs, "retry", "match: {volumeIds: a}", "enforce a skip no-orders"},
		{ebs, "{use: retry, match: {fsTypes: xfs}}", "match: {volumeIds: a}", "enforce xfs skip no-orders"},
		{ebs, "attachments", "", `enforce {"needsCluster":true} controllers skip no-orders`},
		{ebs, "{use: retry, name: retry-late-device, match: {methods: Controller*}}", "",
			`enforce {"codes":["NotFound"],"message":"no device path for device","attempts":5,"backoff":"1s"} controllers skip no-orders`},
		{ebs, "attachments", "match: {volumeIds: a}", `off {"needsCluster":true} a controllers skip no-orders`},
		{ebs, "health", "match: {methods: CreateVolume}", "off controllers skip no-orders"},

		{ebs, "{use: retry, name: retry-late-device, settings: {ATTEMPTS: 9, message: }}", "",
			`enforce {"ATTEMPTS":9,"message":null,"codes":["NotFound"],"backoff":"1s"} nodes skip`},

		// No check becomes an order unless the operator has written it.
		{nfs, "{use: mountcheck, settings: {probe: 2s}}", "", `enforce {"probe":"2s","restage":true,"slow":"report"} nodes skip no-orders`},
		{nfs, "{use: mountcheck, settings: {stage: mount}}", "", `enforce {"stage":"mount","restage":true,"probe":"0s","slow":"report"} skip no-orders`},
		{"csi.spiffe.io", "{use: mountcheck, settings: {slow: refuse}}", "", `enforce {"slow":"refuse","expect":"mount","restage":true} nodes skip no-orders`},
		{nfs, "{use: mountcheck, settings: {expect: device}}", "", `enforce {"expect":"device","restage":true,"probe":"0s","slow":"report"} skip`},
		{ebs, "{use: confirm, settings: {for: 5m}}", "", `enforce {"for":"5m"} skip`},
		{ebs, "{use: hold, settings: {codes: Internal}}", "", `enforce {"codes":"Internal","for":"15m"} skip`},

		// The profile's readonly only observes, and naming it is how it is switched on.
		{unknown, "readonly", "", "enforce skip"},
		{unknown, "readonly", canary, "observe skip"},

		{ebs, fmt.Sprintf(rule, "NodePublishVolume"), "", "enforce"},
		{ebs, fmt.Sprintf(rule, "NodePublishVolume"), canary, "observe"},
		{ebs, fmt.Sprintf(rule, "DeleteVolume"), "mode: observe, match: {methods: Node*}", "enforce"},
		{ebs, "{name: hold, use: retry}", "", "enforce"},
	} {
		d := resolved(t, fmt.Sprintf("policies: [%s, {profile: auto, %s}]", c.own, c.entry), c.driver, true)
		if got := inForce(d); got != c.want || len(d.Resolved.Harms) > 0 {
			t.Errorf("%s beside %q on %s:\ngot  %s\nwant %s\n%v", c.own, c.entry, c.driver, got, c.want, d.Resolved.Harms)
		}
	}
}

func TestSettingsThatDoNotGoWithTheProfilesStandAlone(t *testing.T) {
	d := resolved(t, "policies: [{use: retry, name: retry-late-device, settings: {maxBackoff: 500ms}}, {profile: auto}]", ebs, true)
	if got := inForce(d); got != `enforce {"maxBackoff":"500ms"} nodes skip` || !strings.Contains(d.Resolved.Harms.Error(), "is shorter than backoff") {
		t.Errorf("got %s, with the warnings %q", got, d.Resolved.Harms)
	}
}

func TestTheModeIsInheritedBeforeTheDriverAnswersWhereTheConfigTells(t *testing.T) {
	for text, want := range map[string][]config.Mode{
		"policies: [{profile: aws-ebs, mode: observe}, health, hold, limits]":                          {config.Observe, config.Observe, config.Enforce},
		"drivers: [{name: " + ebs + ", policies: [{profile: auto, mode: off}, health, hold, limits]}]": {config.Off, config.Off, config.Enforce},
		"policies: [{profile: auto, enforceOn: {nodes: other}}, health, hold, limits]":                 {config.Enforce, config.Observe, config.Enforce},
	} {
		c, err := config.Parse("config.yaml", []byte(text), config.Flags{Endpoint: "/a", CSIAddress: "/b"})
		must(t, err)
		var got []config.Mode
		for _, p := range c.Drivers[0].Policies {
			got = append(got, p.ModeOn("node"))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

func TestValidateSaysWhatAnEvictingPolicyTakes(t *testing.T) {
	for _, name := range []string{"auto", "generic", "nfs"} {
		file := filepath.Join(t.TempDir(), "config.yaml")
		must(t, os.WriteFile(file, []byte("policies: [{profile: "+name+", mode: observe, match: {volumeIds: a}}, {use: health, settings: {evict: true}}]"), 0o600))
		v := serve.Validate(t.Context(), serve.Inputs{File: file, Flags: config.Flags{SeesMounts: true}}, slog.New(slog.DiscardHandler))
		if notes := strings.Join(v.Notes, "\n"); strings.Count(notes, "takes mode: observe, match: {volumeIds: a}") != 1 {
			t.Errorf("under %s it says:\n%s", name, notes)
		}
	}
}
