package deploy_test

import (
	"strings"
	"testing"

	"github.com/csiward/csiward/deploy"
)

// rulesPolicy has what a template or a change of indentation could spoil.
const rulesPolicy = `policies:
  - name: guardrails
    rules:
      - methods: [NodeStageVolume]
        when: >-
          {"a": {"b": "$(HOME)"}}.a.b != "" &&
          request.volume_capability.mount.fs_type == 'xfs'
        setVolumeContext: {encrypted: "true", id: {cel: 'request.volume_id + ": #"'}}
`

func TestRulesAreCarried(t *testing.T) {
	text := rulesPolicy + "  - wasm: tenant.wasm\n"
	dir := t.TempDir()
	write(t, dir, "tenant.wasm", module(t, 1))
	out, _ := roundTrip(t, fixture(t, "node.yaml"), deploy.Options{NodeConfig: write(t, dir, "node.yaml", text)})
	contains(t, mounted(t, out, true).Text, rulesPolicy, "tenant.wasm.gz")

	refused(t, fixture(t, "node.yaml"), deploy.Options{NodeConfig: config(t, strings.Replace(rulesPolicy, "fs_type", "fs_typo", 1))}, ":7:42:", `did you mean "fs_type"?`)
}
