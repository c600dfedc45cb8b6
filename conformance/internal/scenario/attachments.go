package scenario

import (
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/harness"
)

const reassertEvery = 200 * time.Millisecond

func attachmentScenarios() []Scenario {
	return []Scenario{
		{
			Name: "detached-behind-back", Policy: "attachments", Settings: fmt.Sprintf("{reassertEvery: %s}", reassertEvery),
			Fault:  "A disk is detached behind the cluster's back, and the driver cannot list",
			driver: harness.DriverSpec{Flags: []string{"--without", "LIST_VOLUMES,LIST_VOLUMES_PUBLISHED_NODES,GET_VOLUME"}},
			play:   detachedBehindBack,
		},
		{
			Name: "attach-limit-too-high", Policy: "attachlimit", Settings: "{reserve: 3}",
			Fault:  "The driver says that a node takes 8 disks, and it takes 5",
			driver: harness.DriverSpec{Flags: []string{"--max-volumes", "8"}},
			play:   attachLimitTooHigh,
		},
	}
}

func detachedBehindBack(t *trial) Outcome {
	t.addNode(nodeB, 0)
	volume := t.volume("data", caller.Volume{})
	t.must(t.attacher.Attach(t.ctx, volume, nodeB))
	t.editBackend(func(state *backend.State) { clear(state.Volumes[volume.ID].Attachments) })
	reconcileLater := func() {
		time.Sleep(2 * reassertEvery)
		t.must(t.attacher.Reconcile(t.ctx))
	}
	reconcileLater()
	if len(t.attachedTo(volume)) == 0 {
		return harm("the disk stays detached")
	}
	t.expectAttached(volume, nodeB)
	t.must(t.attacher.Detach(t.ctx, volume, nodeB))
	reconcileLater()
	t.expectAttached(volume)
	return cure("attached again, same node")
}

func (t *trial) nodeInfo(socket string) *csi.NodeGetInfoResponse {
	conn, err := caller.Dial(socket)
	t.must(err)
	defer conn.Close()
	info, err := csi.NewNodeClient(conn).NodeGetInfo(t.ctx, &csi.NodeGetInfoRequest{})
	t.must(err)
	return info
}

func attachLimitTooHigh(t *trial) Outcome {
	const slots = 5
	t.addNode(nodeA, slots)
	info := t.nodeInfo(t.socket())
	failed := 0
	// The scheduler fills the node up to the limit that it was told.
	for i := range info.GetMaxVolumesPerNode() {
		if t.attacher.Attach(t.ctx, t.volume(fmt.Sprint("data-", i), caller.Volume{}), nodeA) != nil {
			failed++
		}
	}
	if failed > 0 {
		return harm("%d of %d pods get no disk", failed, info.GetMaxVolumesPerNode())
	}
	want := t.nodeInfo(t.driver.Socket)
	want.MaxVolumesPerNode = slots
	t.expect(proto.Equal(info, want), "the node is described as {%v}, not {%v}", info, want)
	t.restartBroker("{reserve: 100}")
	least := t.nodeInfo(t.socket()).GetMaxVolumesPerNode()
	t.expect(least == 1, "reserving more than the node has gave the limit %d, not 1", least)
	return cure("limit is %d; all attach", info.GetMaxVolumesPerNode())
}
