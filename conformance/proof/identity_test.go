//go:build long

package proof

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/conformance/internal/harness"
)

func TestAModuleChangesNoIdentityAndIsToldOfAUselessOnError(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	program := build(t, ".", "./testdata/impostor", nil)
	answers := func(name, method, reply string) string {
		return fmt.Sprintf("{name: %s, exec: %q, settings: {method: %s, reply: %q}}", name, program, method, reply)
	}
	n.startDriver(harness.DriverSpec{})
	n.startBroker(harness.BrokerSpec{Policies: []string{
		answers("other-node", "NodeGetInfo", `{"node_id": "node-b"}`),
		answers("no-node", "NodeGetInfo", `{}`),
		answers("same-node", "NodeGetInfo", `{"node_id": "`+nodeID+`", "max_volumes_per_node": 7}`),
		answers("other-name", "GetPluginInfo", `{"name": "other.example"}`),
		answers("on-detach", detach, ""),
	}})
	n.connect()

	// The first answer must be the driver's, since only that tells the broker the node's ID.
	for _, ownAnswer := range []bool{false, true} {
		info, err := csi.NewNodeClient(n.conn).NodeGetInfo(n.ctx, &csi.NodeGetInfoRequest{})
		if err != nil || info.GetNodeId() != nodeID || (info.GetMaxVolumesPerNode() == 7) != ownAnswer {
			t.Errorf("NodeGetInfo gave %v, %v", info, err)
		}
	}
	if info, err := csi.NewIdentityClient(n.conn).GetPluginInfo(n.ctx, &csi.GetPluginInfoRequest{}); err != nil || info.GetName() == "other.example" {
		t.Errorf("GetPluginInfo gave %v, %v", info, err)
	}
	n.wait("the refusal in the log", func() bool { return hasLine(n.broker.Output(), "other-node", "G6", "must keep the node's ID") })

	out, err := exec.CommandContext(n.ctx, suite.Csiward(t), "validate", "--config", n.broker.ConfigFile).CombinedOutput()
	if err != nil || strings.Count(string(out), "reject has no effect") != 2 || !hasLine(string(out), "policies[4]", "onError: skip") {
		t.Errorf("validate must warn of the two policies whose calls always go on; got %v:\n%s", err, out)
	}
}
