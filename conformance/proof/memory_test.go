//go:build long

package proof

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

func TestG11ModulesBeyondTheMemoryLimitAreRefusedAndTheOthersLoad(t *testing.T) {
	t.Parallel()
	group := harnesstest.Cgroup(t, "memory")
	n := newNode(t)
	n.must(group.LimitMemory(128 << 20)) // the least that inject gives
	module, err := os.ReadFile(build(t, ".", "./testdata/referee", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared", "-trimpath"))
	n.must(err)
	var policies []string
	for _, name := range strings.Split("abcdef", "") {
		// A custom section makes each a module of its own, which is compiled for itself.
		n.must(os.WriteFile(n.Path(name+".wasm"), []byte(string(module)+"\x00\x02\x01"+name), 0o600))
		policies = append(policies, fmt.Sprintf("{name: %s, wasm: %q, settings: {name: %[1]s}}", name, n.Path(name+".wasm")))
	}
	// On the node's tmpfs the compiled modules would count as the broker's memory.
	spec := harness.BrokerSpec{Wrapper: group.Wrapper(), StateDir: t.TempDir(), Instances: []string{n.Path("csi", "*.sock")}, Policies: policies[:2]}
	n.startDriver(harness.DriverSpec{})
	n.startBroker(spec)
	n.connect()
	n.must(n.kubelet.Mount(n.ctx, inlinePod("first"))) // Compiled side by side, these two would not fit.

	spec.Policies = policies
	n.must(n.broker.Configure(spec))
	expectRefused := func(pod string) {
		n.wait("the refusal", func() bool {
			status, _ := n.broker.Command(n.ctx, "status")
			return strings.Contains(string(status), "the broker's limit is 128Mi; use fewer, or raise the limit to")
		})
		n.must(n.kubelet.Mount(n.ctx, inlinePod(pod)))
		if log := n.broker.Output(); !strings.Contains(log, "seen by b") || strings.Contains(log, "seen by c") {
			t.Errorf("the last good config does not run:\n%s", log)
		}
	}
	expectRefused("after-the-reload")
	n.broker.Kill()
	n.startBroker(spec)
	expectRefused("after-the-restart")
}
