//go:build long

package broker_test

import (
	"os"
	"strings"
	"testing"
)

func TestABadReloadLeavesTheRunningConfig(t *testing.T) {
	t.Parallel()
	const good = "policies:\n  - wasm: m.wasm\n  - use: errors\n    settings: {rules: [{codes: [Internal], to: Aborted}]}\n"
	for name, row := range map[string]struct {
		spoil   func(*rig)
		problem string
	}{
		"a typo":           {func(r *rig) { r.write("config.yaml", typo) }, "erors"},
		"a bad setting":    {func(r *rig) { r.write("config.yaml", "policies: [{use: retry, settings: {atempts: 2}}]") }, "attempts"},
		"an empty file":    {func(r *rig) { r.write("config.yaml", "") }, "empty"},
		"a file cut off":   {func(r *rig) { r.write("config.yaml", "policies:\n  - wasm: m.wasm\n  ") }, "cut off"},
		"no file":          {func(r *rig) { must(r.t, os.Remove(r.path("config.yaml"))) }, "no such file"},
		"a damaged module": {func(r *rig) { r.write("m.wasm", "junk") }, "not a Wasm module"},
		"another name":     {func(r *rig) { r.write("config.yaml", "drivers: [{name: tset.csi}]") }, `calls itself "test.csi"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, good)
			r.write("m.wasm", wasmSaying(t, "one"))
			s, c := r.serve()
			row.spoil(r)
			s.awaitLog("the running config stays")
			if problems := strings.Join(s.status().Config.Problems, "\n"); !strings.Contains(problems, row.problem) {
				t.Errorf("status gives the problems %q", problems)
			}
			if !c.recodes() || !c.hears("one") {
				t.Error("a policy has stopped acting")
			}
			s.wantMetric("csiward_config_bad 1")

			r.write("m.wasm", wasmSaying(t, "two"))
			r.write("config.yaml", good)
			eventually(t, "the mended file is in force", func() bool { return c.hears("two") })
			s.wantMetric("csiward_config_bad 0")
		})
	}
}

func TestTheLastPolicyCanBeDeletedFromTheFile(t *testing.T) {
	t.Parallel()
	r := newRig(t, recode+"  - use: retry\n")
	s, _ := r.serve()
	r.write("config.yaml", recode)
	eventually(t, "one policy is left", func() bool { return len(s.status().Drivers[0].Policies) == 1 })
}
