package deploy_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/csiward/csiward/deploy"
	"github.com/csiward/csiward/plugins/policy"
)

// edited is a controller whose ConfigMap has got this policy, and nothing that it needs.
func edited(t *testing.T, entry string) string {
	t.Helper()
	out, _ := inject(t, fixture(t, "controller.yaml"), deploy.Options{Image: "mine:1"})
	return replaced(t, out, "{profile: auto, mode: observe}", entry)
}

func TestANewImageBringsWhatTheConfigNeeds(t *testing.T) {
	const rule = `{rules: [{methods: DeleteVolume, when: has(facts.persistent_volume), reject: {code: Aborted}}]}`
	o := deploy.Options{Image: "mine:2", Namespace: "storage"}
	out, _ := inject(t, edited(t, rule), o)
	contains(t, out, rule, "persistentvolumes", "serviceAccountToken")

	dir := t.TempDir()
	write(t, dir, "m.wasm", moduleWith(t, 0, &policy.Hook{Methods: []string{policy.CreateVolume}, Before: true, Facts: []policy.Fact{policy.Fact_NOTES}}))
	write(t, dir, "acme.yaml", ownProfile)
	file := write(t, dir, "c.yaml", "# Ours\nprofiles: [acme.yaml]\npolicies:\n- profile:   auto\n- {wasm: m.wasm}\n")
	current, _ := inject(t, fixture(t, "controller.yaml"), deploy.Options{Image: "mine:1", Namespace: "storage", ControllerConfig: file})
	want := replaced(t, current, "mine:1", "mine:2")
	out, _ = inject(t, current, o)
	same(t, "with nothing to add", want, out)

	earlier := regexp.MustCompile(`, "covers": \[.*?\]`).ReplaceAllString(current, "")
	earlier = regexp.MustCompile(`(?m)^ +- name: CSIWARD_NOTES_CONFIGMAP\n.*\n`).ReplaceAllString(earlier, "")
	contains(t, earlier, "!covers", "!CSIWARD_NOTES_CONFIGMAP")
	out, _ = inject(t, earlier, o)
	same(t, "with covers and notes to add", want, out)
}

func TestANewImageSaysWhatItCannotWorkOut(t *testing.T) {
	o := deploy.Options{Image: "mine:2"}
	refused(t, edited(t, "retyr"), o, "--controller-config", "its ConfigMap's config.yaml:2", `did you mean "retry"`)
	_, notes := inject(t, replaced(t, edited(t, "retry"), "csiward/workload", "other"), o)
	contains(t, notes, "its ConfigMap is not in the input", "kubectl get -o yaml --ignore-not-found deployment/", " configmap/csiward-deployment-")
}

func TestAProgramThatTheInputNamesIsNotStarted(t *testing.T) {
	program := filepath.Join(t.TempDir(), "program")
	must(t, os.WriteFile(program, []byte("#!/bin/sh\n: >\"$0.ran\"\n"), 0o700)) //nolint:gosec // it has to be executable
	refused(t, edited(t, "{exec: "+program+"}"), deploy.Options{Image: "mine:2"}, "not under /opt/csiward/")
	if _, err := os.Stat(program + ".ran"); err == nil {
		t.Error("it ran")
	}
}
