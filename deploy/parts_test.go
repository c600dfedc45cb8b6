package deploy_test

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
)

// modulesOf is a config with a pinned module of each size.
func modulesOf(t *testing.T, sizes ...int) deploy.Options {
	t.Helper()
	dir, text := t.TempDir(), "policies:\n  - retry\n"
	for i, size := range sizes {
		wasm := module(t, size+i)
		text += fmt.Sprintf("  - {wasm: %s, sha256: '%x'}\n", filepath.Base(write(t, dir, fmt.Sprintf("m%d.wasm", i), wasm)), sha256.Sum256([]byte(wasm)))
	}
	return deploy.Options{NodeConfig: write(t, dir, "node.yaml", text)}
}

func TestModulesGrowAndShrinkWithNoRestart(t *testing.T) {
	out, _ := inject(t, fixture(t, "node.yaml"), modulesOf(t, 1))
	for _, step := range []struct {
		sizes      []int
		configMaps int
	}{{[]int{1200 << 10}, 3}, {[]int{1200 << 10, 1200 << 10}, 4}, {[]int{900 << 10}, 1}, {nil, 1}} {
		var notes string
		out, notes = inject(t, out, modulesOf(t, step.sizes...))
		contains(t, notes, "!restarts")
		same(t, "the policies", 1+len(step.sizes), len(mounted(t, out, true).Drivers[0].Policies))
		all := objects(t, out, "ConfigMap")
		same(t, "the ConfigMaps", step.configMaps, len(all))
		for _, o := range all {
			contains(t, fmt.Sprint(only(t, out, "DaemonSet").Spec.Template.Spec.Volumes[2].Projected), "{"+o.Metadata.Name+"}")
		}
	}
}

func TestOnlyAModuleInPartsRestartsPodsToGetRoom(t *testing.T) {
	released := fixture(t, "node.injected-v1.yaml")
	_, notes := inject(t, released, modulesOf(t, 900<<10))
	contains(t, notes, "!restarts")
	out, notes := inject(t, released, modulesOf(t, 1200<<10))
	contains(t, notes, "OnDelete", "replace them", "--server-side", "Helm cannot")
	mounted(t, out, true)
	out, notes = inject(t, out, deploy.Options{Remove: true, OnDelete: new(false)})
	same(t, "removing", fixture(t, "node.yaml"), out)
	contains(t, notes, "configmap/csiward-daemonset-disk-node ", "configmap/csiward-daemonset-disk-node-part-2")
	roundTrip(t, fixture(t, "node.yaml"), modulesOf(t, 1200<<10))
}

func TestModulesArePackedForTheChart(t *testing.T) {
	dir := t.TempDir()
	for size, configMaps := range map[int]int{10: 1, 1200 << 10: 4} {
		files := []string{write(t, dir, "a.wasm", module(t, size)), write(t, dir, "b.wasm", module(t, size+1))}
		manifests, entries, err := deploy.PackModules(t.Context(), "modules", files)
		must(t, err)
		same(t, "the ConfigMaps", configMaps, len(objects(t, string(manifests), "ConfigMap")))
		contains(t, entries[0], "covers: [NodePublishVolume]", "sha256: ")
		pasted := fmt.Sprintf("---\nkind: ConfigMap\ndata: {config.yaml: %q}", "policies:\n"+strings.Join(entries, ""))
		same(t, "the policies", 2, len(mounted(t, string(manifests)+pasted, true).Drivers[0].Policies))
	}
	good := filepath.Join(dir, "a.wasm")
	for want, args := range map[string][]string{
		"not a ConfigMap's name": {good, good},
		"its own name":           {"modules", good, good},
		"not a Wasm module":      {"modules", write(t, dir, "text.wasm", "text")},
	} {
		_, _, err := deploy.PackModules(t.Context(), args[0], args[1:])
		contains(t, fmt.Sprint(err), want)
	}
}
