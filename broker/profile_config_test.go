package broker_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/config"
)

const (
	ebs     = "ebs.csi.aws.com"
	unknown = "unknown.example"
)

func TestAProfilesEntryAppliesToAllThatItBrings(t *testing.T) {
	for _, c := range []struct {
		policies, driver string
		// runs has name=mode in order, or its beginning where profiles may bring more.
		runs, leftOut string
	}{
		{"{profile: auto}", unknown, "retry=enforce hold=enforce rollback=enforce mountcheck=enforce republish=enforce readonly=observe readonly-fallback=enforce", ""},
		{"{Profile: AUTO, mode: observe}", unknown, "retry=observe hold=observe rollback=observe mountcheck=observe republish=observe readonly=observe readonly-fallback=observe", ""},
		{"{profile: auto, mode: off}", unknown, "retry=off hold=off rollback=off mountcheck=off republish=off readonly=off readonly-fallback=off", ""},
		{"{profile: auto, enforceOn: {nodes: other}}", unknown, "retry=observe hold=observe rollback=observe", ""},
		{"{profile: auto, enforceOn: {nodes: node}}", unknown, "retry=enforce hold=enforce rollback=enforce", ""},
		{"{profile: generic}", ebs, "retry=enforce hold=enforce rollback=enforce", ""},
		{"{profile: AWS_EBS}", unknown, "retry=enforce hold=enforce retry-late-device=enforce", ""},
		{"{profile: EBS.csi.aws.com}", unknown, "retry=enforce hold=enforce retry-late-device=enforce", ""},
		{"errors, {profile: auto}", unknown, "errors=enforce retry=enforce", ""},
		{"{use: retry, name: mine}, {profile: auto}", unknown, "mine=enforce retry=enforce", ""},
		{"{use: rollback, mode: off}, {profile: auto}", unknown, "rollback=off retry=enforce hold=enforce mountcheck=enforce", "rollback: the config has its own"},
		{"{profile: auto, match: {methods: Controller*}}", unknown, "retry=enforce", "rollback: " + config.OutsideMatch},
		{"{profile: auto, match: {methods: NodeUnpublishVolume}}", unknown, "retry=enforce", "republish: " + config.OutsideMatch},
		{"{profile: auto, match: {volumeIds: a*}}", ebs, "retry=enforce", "attachments: " + config.OutsideMatch},
	} {
		d := resolved(t, "policies: ["+c.policies+"]", c.driver, true)
		var runs, leftOut []string
		for _, p := range d.Loaded {
			runs = append(runs, fmt.Sprintf("%s=%s", p.Config.Name, p.Mode))
		}
		for _, left := range d.Resolved.LeftOut {
			leftOut = append(leftOut, left.Policy+": "+left.Why)
		}
		if !strings.HasPrefix(strings.Join(runs, " "), c.runs) || c.leftOut == "" && leftOut != nil || c.leftOut != "" && !slices.Contains(leftOut, c.leftOut) {
			t.Errorf("%s runs %v and leaves out %v; want %s and %q", c.policies, runs, leftOut, c.runs, c.leftOut)
		}
	}
}

func TestAProfilesMatchNarrowsItsParts(t *testing.T) {
	d := resolved(t, "policies: [{profile: auto, match: {methods: [NodeStageVolume, CreateVolume], fsTypes: xfs}}]", ebs, true)
	want := map[string]string{"retry": "[NodeStageVolume CreateVolume] [xfs]", "rollback": "[NodeStageVolume] [xfs]"}
	for _, p := range d.Loaded {
		if m := p.Config.Match; want[p.Config.Name] == fmt.Sprint(m.Methods, m.FsTypes) {
			delete(want, p.Config.Name)
		}
	}
	if len(want) > 0 {
		t.Errorf("no policies match %v", want)
	}
}

func TestMistakesInAProfilesEntry(t *testing.T) {
	for entries, want := range map[string]string{
		"{profile: aws-eb}":                        `policies[0].profile: there is no profile "aws-eb"; did you mean "aws-ebs"?`,
		"{profile: zzz.example}":                   "use generic, or one that csiward profile list shows",
		"{profile: }":                              "policies[0].profile: is empty",
		"{profile: [auto]}":                        "is a list",
		"{profil: auto}":                           "add profile: auto",
		"{profile: auto, use: retry}":              "policies[0].use: stands beside profile",
		"{profile: auto, settings: {attempts: 4}}": "start another entry with - use: NAME",
		"{profile: auto, mdoe: observe}":           `did you mean "mode"?`,
		"{profile: auto}, {profile: generic}":      "policies[1].profile: a driver takes one profile",
		"]\nprofile: auto\nx-: [":                  "move it into an entry of policies",
	} {
		_, err := config.Parse("config.yaml", []byte("policies: ["+entries+"]"), config.Flags{Endpoint: "/a", CSIAddress: "/b"})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", entries, err, want)
		}
	}
}

func TestSettingsThatHarmTheDriverAreFoundByItsProfile(t *testing.T) {
	const gcs, secrets, blob = "gcsfuse.csi.storage.gke.io", "secrets-store.csi.k8s.io", "blob.csi.azure.com"
	for _, c := range []struct{ driver, policies, want string }{
		{ebs, "{use: limits, settings: {per_node: 1}}", "config.yaml:1: policies[0]: `limits` with `perNode` harms Amazon EBS"},
		{ebs, "{use: limits, settings: {perNode: 0, concurrency: 4}}", ""},
		{ebs, "{use: limits, settings: {perNode: 1}, mode: off}", ""},
		{unknown, "{use: limits, settings: {perNode: 1}}", ""},
		{unknown, "{profile: aws-ebs}, {use: limits, settings: {perNode: 1}}", "harms Amazon EBS"},
		{ebs, "{profile: nfs}", "profile nfs is for NFS, but this driver is Amazon EBS"},
		{gcs, "{profile: generic}", "`mountcheck` without `probe: 0s` harms Cloud Storage FUSE"},
		{gcs, "mountcheck", "without `probe: 0s`"},
		{gcs, "{use: mountcheck, settings: {probe: 0ms}}", ""},
		{gcs, "{use: republish, settings: {onFailure: SUCCEED}}", "with `onFailure: succeed`"},
		{secrets, "{use: errors, settings: {rules: [{codes: 13, to: 5}, {codes: 2, to: 14}]}}", "`rules.to: Unavailable`"},
		{secrets, "{use: errors, settings: {rules: [{codes: 14, to: 10}]}}", ""},
		{blob, "{use: readonly, settings: {stageFlag: 'False'}}", ""},
		{blob, "readonly", "without `stageFlag: false`"},
	} {
		got := resolved(t, "policies: ["+c.policies+"]", c.driver, true).Resolved.Harms.Error()
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s with %s: got %q, want %q", c.driver, c.policies, got, c.want)
		}
	}
}

func TestWhatHarmsADriversControllerIsLeftOutAndStillLoadsWithAWarning(t *testing.T) {
	for _, c := range []struct {
		driver, use string
		// onNodes is whether a node's broker is warned too.
		onNodes bool
	}{
		{ebs, "deadline", false},
		{"csi.hetzner.cloud", "retry", false},
		{"dobs.csi.digitalocean.com", "retry", false},
		{"disk.csi.azure.com", "retry", false},
		{"disk.csi.azure.com", "attachments", true},
		{"csi.vsphere.vmware.com", "attachments", true},
	} {
		for _, p := range resolved(t, auto, c.driver, false).Loaded {
			if m := p.Config.Match.Methods; p.Config.Use == c.use && (len(m) == 0 || !strings.HasPrefix(m[0], "Node")) {
				t.Errorf("the controller of %s gets %s", c.driver, c.use)
			}
		}
		warned := func(keys string, seesMounts bool) bool {
			text := fmt.Sprintf("policies: [{profile: auto}, {use: %s, name: mine, %s}]", c.use, keys)
			return len(resolved(t, text, c.driver, seesMounts).Resolved.Harms) > 0
		}
		got := []bool{warned("", false), warned("", true), warned("mode: off", false), !c.onNodes && warned("match: {methods: CreateVolume}", false)}
		if want := []bool{true, c.onNodes, false, false}; !slices.Equal(got, want) {
			t.Errorf("%s on %s: warned on a controller, on a node, when off, and for creates alone: %v, want %v", c.use, c.driver, got, want)
		}
	}
}

func TestAProfileIsChosenWhenTheDriverAnswersAndFollowsReloadsAndBypasses(t *testing.T) {
	t.Parallel()
	r := newRig(t, auto)
	r.options.CSIAddress = r.path("late.sock")
	s := r.launch()
	s.awaitLog("config in force")
	if d := s.status().Drivers[0]; d.Profile.Configured != "auto" || d.Profile.Name != "" || len(d.Policies) > 0 {
		t.Fatalf("before the driver has answered: %+v", d)
	}
	// Any profile could still be chosen.
	_, err := s.admin.Bypass(t.Context(), true, "retry-late-device", "")
	must(t, err)

	driver := startDriver(t, ebs, r.path("late.sock"))
	defer driver.release()
	s.awaitLog("front open")
	c := r.dial("front.sock")
	attempts := func() int32 {
		driver.busy.Store(0)
		if code := c.attach("busy"); code != codes.Aborted {
			t.Fatalf("got %s", code)
		}
		return driver.busy.Load()
	}
	if n := attempts(); n != 3 {
		t.Errorf("the profile's retry made %d attempts", n)
	}
	text := s.status().Text()
	for _, want := range []string{"Profile: aws-ebs, chosen by the driver's name", "Its rollback is left out: it is for nodes, and needs seesMounts", "bypassed"} {
		if !strings.Contains(text, want) {
			t.Errorf("status lacks %q:\n%s", want, text)
		}
	}

	if _, err := s.admin.Bypass(t.Context(), true, "retry-not-attached", ""); err == nil {
		t.Error("a policy of another profile can be bypassed")
	}
	_, err = s.admin.Bypass(t.Context(), true, "retry", "")
	must(t, err)
	if n := attempts(); n != 1 {
		t.Errorf("under bypass it made %d attempts", n)
	}
	_, err = s.admin.Bypass(t.Context(), false, "retry", "")
	must(t, err)

	r.write("config.yaml", "policies: [{profile: auto}, {use: retry, settings: {attempts: 2, backoff: 1ms}}, {use: limits, match: {volumeIds: other}, settings: {perNode: 1}}]\n")
	s.hangUp()
	if n := attempts(); n != 2 {
		t.Errorf("the config's own retry made %d attempts", n)
	}
	s.awaitLog("a setting harms this driver")
	if warnings := s.status().Drivers[0].Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "`limits` with `perNode`") {
		t.Errorf("status warns %q", warnings)
	}

	// The last good config has its profile too.
	must(t, s.stop())
	must(t, os.Remove(r.options.File))
	s, _ = r.serve()
	if p := s.status().Drivers[0].Profile; p == nil || p.Name != "aws-ebs" {
		t.Errorf("after a start from the last good config the profile is %+v", p)
	}
}
