package policytest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// runConfig returns what is wrong with one case under a config; "" if it passes.
func runConfig(t *testing.T, config, keys string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	results, err := Run(t.Context(), file, write(t, keys), nil)
	if err != nil {
		return err.Error()
	}
	if result := results.Cases[0]; !result.Passed {
		return "failed: " + result.details()
	}
	return ""
}

func TestAFactThatTheBrokerWouldNeverHaveIsAnError(t *testing.T) {
	const blind, detach = "drivers: [{seesMounts: false, policies: [retry]}]", "call: ControllerUnpublishVolume, facts: {formerNode: {pending: true}}"
	for _, row := range []struct{ config, keys, problem string }{
		{blind, "facts: {target: mounted}", "facts.target: the broker knows of no mount or disk without seesMounts"},
		{blind, "facts: {staging: stale}", "without seesMounts"},
		{blind, "facts: {livePublishes: [/other]}", "without seesMounts"},
		{blind, "facts: {passedBy: true}", "without seesMounts"},
		{blind, "facts: {disk: {size: 1Gi}}", "without seesMounts"},
		{blind, "answers: [{disk: {size: 1Gi}}]", "without seesMounts"},
		{blind, "watch: [dead]", "without seesMounts"},
		{blind, "facts: {target: unseen}, answers: [{leaves: mounted}]", ""},
		{"policies: [retry]", "facts: {target: mounted}", ""},
		{"policies: [retry]", detach, "without kubernetes: {attachments: true}"},
		{"policies: [retry]\nkubernetes: {attachments: true}", detach, ""},
		{blind, "call: CreateVolume, facts: {persistentVolume: {name: a}}", "is a fact of a call with a volume ID, not of CreateVolume"},
		{blind, "call: DeleteSnapshot, facts: {persistentVolume: unknown}", "is a fact of a call with a volume ID"},
		{blind, "call: DeleteSnapshot, facts: {reported: [a]}", "is a fact of a call with a volume ID"},
		{blind, "call: CreateVolume, facts: {attachments: [a]}", "is a fact of ListVolumes or a call with a volume ID"},
		{blind, "call: CreateSnapshot, facts: {persistentVolume: {name: a}}", ""},
		{blind, "call: DeleteVolume, facts: {oldRecords: {staging: mounted}}", "is a fact of a stage, a publish or their opposites"},
		{blind, "request: {volumeContext: {csi.storage.k8s.io/ephemeral: 'true'}}, facts: {persistentVolume: {name: a}}", "an inline volume never has one"},
		{blind, "request: {volumeContext: {csi.storage.k8s.io/ephemeral: 'false'}}, facts: {persistentVolume: {name: a}}", ""},
		{blind, "facts: {persistentVolume: {unconfirmed: true}}", "only before a delete"},
		{"policies: [health]", "request: {targetPath: null}, watch: [dead]", "has no mount to look at"},
		{"policies: [health]", "request: {volumeCapability: null}, watch: [dead]", "has no mount to look at"},
	} {
		if got := runConfig(t, row.config, row.keys+", expect: {code: OK}"); !strings.Contains(got, row.problem) || row.problem == "" && got != "" {
			t.Errorf("%s: got %q, want %q", row.keys, got, row.problem)
		}
	}
}

func TestAPolicyIsToldOfADiskOnlyWhatABrokerWouldSee(t *testing.T) {
	const config = `policies:
  - {name: early, rules: [{methods: NodeStageVolume, when: has(facts.disk), report: a}]}
  - {name: late, rules: [{methods: NodeStageVolume, after: success, when: facts.disk.filesystem_bytes > 0, report: a}]}
  - {name: observer, mode: observe, rules: [{methods: NodeStageVolume, after: success, when: facts.disk.filesystem_bytes > 0, report: a}]}`
	if got := runConfig(t, config, "call: NodeStageVolume, facts: {disk: {filesystemSize: 1Gi}}, expect: {decisions: [{late: report}]}"); got != "" {
		t.Error(got)
	}
}

func TestACaseCanHaveTheAPIServerAwayOrABypass(t *testing.T) {
	const config = `policies:
  - {name: log, mode: observe, rules: [{methods: DeleteVolume, when: 'request.volume_id == "vol-1" && has(facts.persistent_volume)', report: a}]}
  - {name: keep, rules: [{methods: DeleteVolume, when: 'request.volume_id == "vol-1" && "keep" in facts.persistent_volume.labels', reject: {code: Aborted}}]}`
	for _, keys := range []string{
		"facts: {persistentVolume: unknown}, expect: {requests: [], code: Unavailable, broken: the API server is away, decisions: []}",
		"facts: {persistentVolume: unknown}, request: {volumeId: other}, expect: {code: OK}",
		"facts: {persistentVolume: {unconfirmed: true}}, expect: {code: Unavailable, broken: away, decisions: [{log: report}]}",
		"facts: {persistentVolume: {labels: {keep: a}}}, bypassAll: true, expect: {code: Aborted, decisions: [{keep: reject}]}",
		"facts: {persistentVolume: {labels: {keep: a}}}, bypassed: [keep], expect: {code: OK}",
	} {
		if got := runConfig(t, config, "call: DeleteVolume, "+keys); got != "" {
			t.Errorf("%s: %s", keys, got)
		}
	}
}

func TestListenTakesTheFormsOfAConfig(t *testing.T) {
	const config = `drivers:
  - {listen: /csi/a.sock, instances: [/a/driver.sock], policies: [{rules: [{methods: NodePublishVolume, reject: {code: Aborted}}]}]}
  - {listen: /csi/b.sock, instances: [/b/driver.sock]}`
	for listen, problem := range map[string]string{
		"/csi/a.sock": "", "unix:///csi/a.sock": "", "unix:/csi/a.sock": "", "UNIX://csi/a.sock": "", "/csi//./a.sock": "",
		"tcp://localhost:1": "TCP is not supported", "/csi/c.sock": "pick one with listen",
	} {
		if got := runConfig(t, config, "listen: '"+listen+"', expect: {code: Aborted}"); !strings.Contains(got, problem) || problem == "" && got != "" {
			t.Errorf("%s: got %q, want %q", listen, got, problem)
		}
	}
}
