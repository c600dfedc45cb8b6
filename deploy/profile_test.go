package deploy_test

import (
	"testing"

	"github.com/csiward/csiward/deploy"
)

func TestWithNoConfigAControllerObservesItsProfileToo(t *testing.T) {
	out, _ := roundTrip(t, fixture(t, "controller.yaml"), deploy.Options{})
	contains(t, out, "- {profile: auto, mode: observe}")
}

// The fixture is the first release's output. Its image knows no profiles, so its config must stay.
func TestManifestsOfTheFirstReleaseAreInjectedAgainAndRemoved(t *testing.T) {
	old := fixture(t, "node.injected-v1.yaml")
	again, _ := inject(t, old, deploy.Options{Version: "v2"})
	same(t, "injected again", old, again)
	same(t, "removed", fixture(t, "node.yaml"), remove(t, old))

	changed, _ := inject(t, old, deploy.Options{Image: "csiward:v2", NodeConfig: config(t, "policies: [{profile: auto}]\n")})
	contains(t, changed, "image: csiward:v2", "policies: [{profile: auto}]")
	same(t, "removed after a change", fixture(t, "node.yaml"), remove(t, changed))
}

func TestModulesAreCarriedOnBothSidesOfAProfile(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a.wasm", module(t, 1))
	write(t, dir, "b.wasm", module(t, 2))
	file := write(t, dir, "node.yaml", "policies: [{wasm: a.wasm}, {profile: auto, match: {volumeContext: {csi.storage.k8s.io/pod.name: web}}}, {wasm: b.wasm}]\n")
	out, notes := inject(t, fixture(t, "node.yaml"), deploy.Options{NodeConfig: file})
	mounted(t, out, true)
	contains(t, out, "{wasm: a.wasm.gz,", "{wasm: b.wasm.gz,")
	contains(t, notes, "profile: auto matches on pod keys")
}
