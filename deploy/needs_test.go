package deploy_test

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/plugins/policy"
)

func TestNeedsComeFromWhatPoliciesAskFor(t *testing.T) {
	dir := t.TempDir()
	for name, hook := range map[string]*policy.Hook{
		"quota":   {Methods: []string{policy.CreateVolume, policy.NodeStageVolume}, Facts: []policy.Fact{policy.Fact_SHARED_NOTES}},
		"changes": {Kinds: []policy.Kind{policy.Kind_CHANGE}, Facts: []policy.Fact{policy.Fact_NOTES}},
		"protect": {Methods: []string{policy.DeleteVolume}, Facts: []policy.Fact{policy.Fact_PERSISTENT_VOLUME}},
	} {
		hook.Before = true
		write(t, dir, name+".wasm", moduleWith(t, 0, hook))
	}
	type needs struct{ Notes, Volumes, Devices, Lists, Warned bool }
	const rule = `rules: [{methods: [DeleteVolume], when: 'facts.persistent_volume.name == "a"', reject: {code: FAILED_PRECONDITION, message: no}}]`
	for entry, want := range map[string]needs{
		"wasm: quota.wasm":                                    {Notes: true},
		"wasm: changes.wasm, mode: observe":                   {Notes: true},
		"wasm: quota.wasm, mode: off":                         {},
		"wasm: quota.wasm, match: {methods: NodeStageVolume}": {},
		"use: hold":          {},
		"use: attachments":   {Lists: true},
		"wasm: protect.wasm": {Volumes: true},
		rule:                 {Volumes: true},
		rule + ", mode: off": {},
		"use: diskcheck, settings: {deviceKey: a}":             {Devices: true},
		"use: diskcheck, settings: {deviceKey: a}, mode: off":  {},
		"wasm: /opt/csiward/absent.wasm":                       {Notes: true, Volumes: true, Warned: true},
		"exec: /opt/csiward/absent, covers: NodePublishVolume": {Volumes: true, Warned: true},
		"wasm: /opt/csiward/absent.wasm, mode: off":            {},
	} {
		b, err := bundle.Load(t.Context(), write(t, dir, "c.yaml", "policies: [{"+entry+"}]"), true)
		must(t, err)
		warned := strings.Contains(strings.Join(b.Warnings, "\n"), "only in the image")
		same(t, entry, want, needs{b.Notes, b.Access.Volumes, b.Devices, b.Lists, warned})
	}
}

func TestTheMethodsThatAModuleCoversAreRecorded(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "m.wasm", moduleWith(t, 0, &policy.Hook{Methods: []string{policy.CreateVolume, policy.DeleteVolume}, Before: true}))
	type entry struct{ Covers []string }
	for _, c := range []struct{ workload, entry, want string }{
		{"controller.yaml", "wasm: m.wasm", "CreateVolume DeleteVolume"},
		{"controller.yaml", "wasm: m.wasm, Covers: [CreateSnapshot]", "CreateVolume DeleteVolume"},
		{"controller.yaml", "wasm: m.wasm, match: {methods: Delete*}", "DeleteVolume"},
		{"controller.yaml", "wasm: /opt/csiward/absent.wasm", ""},
		{"node.yaml", "wasm: /opt/csiward/absent.wasm", "NodeStageVolume NodePublishVolume Create* Delete* ControllerExpandVolume"},
		{"node.yaml", "exec: /opt/csiward/absent, covers: [NodeExpand*]", "NodeExpand*"},
		{"node.yaml", "exec: /opt/csiward/absent, match: {methods: NodeExpandVolume}", "NodeExpandVolume"},
	} {
		file := write(t, dir, "c.yaml", "policies: [{"+c.entry+"}]")
		out, _ := roundTrip(t, fixture(t, c.workload), deploy.Options{NodeConfig: file, ControllerConfig: file, Image: "mine"})
		text := objects(t, out, "ConfigMap")[0].Data["config.yaml"]
		got, err := documents[struct{ Policies []entry }](strings.Replace(text, "Covers", "covers", 1))
		must(t, err)
		same(t, c.workload+": "+c.entry, c.want, strings.Join(got[0].Policies[0].Covers, " "))
	}
}
