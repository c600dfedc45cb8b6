package guard

import (
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// Identity is what the driver itself has said of who and where it is.
type Identity struct {
	// NodeID is empty until the driver has answered NodeGetInfo.
	Name, NodeID string
}

// KeepsIdentity says whether a policy's own reply may reach the caller (G6). Under
// another node ID, disks would be attached to and detached from another machine.
func KeepsIdentity(m *method.Method, reply []byte, driver Identity) *Refusal {
	switch m.Name {
	case policy.GetPluginInfo:
		var info csi.GetPluginInfoResponse
		if proto.Unmarshal(reply, &info) != nil || info.GetName() != driver.Name {
			return refuse("G6", "an answer must keep the driver's name, "+strconv.Quote(driver.Name))
		}
	case policy.NodeGetInfo:
		if driver.NodeID == "" {
			return refuse("G6", "an answer must keep the node's ID, which the driver has not told yet")
		}
		if call.Reply(m, reply).GetNodeId() != driver.NodeID {
			return refuse("G6", "an answer must keep the node's ID, "+strconv.Quote(driver.NodeID))
		}
	}
	return nil
}
