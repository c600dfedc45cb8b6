package scenario

import (
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/caller"
)

func nodeIDScenarios() []Scenario {
	const gone = `{gone: {codes: [NotFound], message: "instance .* not found"}}`
	return []Scenario{
		{
			Name: "machine-deleted", Policy: "nodeid", Settings: gone, play: machineDeleted,
			Fault: `The machine is deleted, and detach says "not found" for ever`,
		},
		{
			Name: "node-id-changed", Policy: "nodeid", Settings: `{aliases: [{from: "^zone-a/(.+)$", to: "$1"}]}`, play: nodeIDChanged,
			Fault: "An upgraded driver no longer accepts the old node ID",
		},
		{
			Name: "detach-without-node", Policy: "nodeid", play: detachWithoutNode,
			Fault: "A detach comes with no node ID, and the driver refuses it",
		},
		{
			Name: "detach-for-other-node", Policy: "nodeid", Settings: gone, play: detachForOtherNode,
			Fault: "Attach to B fails while A uses the disk; a detach for B follows, and B is gone",
		},
	}
}

func machineDeleted(t *trial) Outcome {
	t.addNode(nodeB, 0)
	volume, throttled, inUse := t.volume("data", caller.Volume{}), t.volume("logs", caller.Volume{}), t.volume("live", caller.Volume{})
	t.must(t.attacher.Attach(t.ctx, volume, nodeB))
	t.must(t.attacher.Attach(t.ctx, throttled, nodeB))
	t.must(t.attacher.Attach(t.ctx, inUse, nodeA))
	t.editBackend(func(state *backend.State) {
		delete(state.Nodes, nodeB)
		clear(state.Volumes[volume.ID].Attachments)
		clear(state.Volumes[throttled.ID].Attachments)
	})
	throttle := fail(detach, codes.NotFound, "lookup failed: request limit exceeded")
	throttle.VolumeID = throttled.ID
	t.cue(throttle, fail(detach, codes.NotFound, "instance i-0b not found"))
	t.expectCode(t.attacher.Detach(t.ctx, throttled, nodeB), codes.NotFound, "a throttled detach")
	t.expect(t.attacher.Detach(t.ctx, inUse, nodeA) != nil, "a disk that the driver reports as attached counted as detached")
	if err := t.attacher.Detach(t.ctx, volume, nodeB); err != nil {
		t.expectCode(err, codes.NotFound, "the detach")
		return harm("detach fails for ever")
	}
	return cure("counts as detached")
}

func nodeIDChanged(t *trial) Outcome {
	const oldID = "zone-a/" + nodeA
	volume := t.volume("data", caller.Volume{})
	if err := t.attacher.Attach(t.ctx, volume, oldID); err != nil {
		t.expectCode(err, codes.NotFound, "the attach")
		return harm("attach fails: unknown node")
	}
	t.expectAttached(volume, nodeA)
	t.must(t.attacher.Detach(t.ctx, volume, oldID))
	t.expectAttached(volume)
	return cure("attach, detach by alias")
}

func detachWithoutNode(t *trial) Outcome {
	t.addNode(nodeB, 0)
	volume := t.volume("shared", caller.Volume{Mode: caller.ReadWriteMany})
	t.must(t.attacher.Attach(t.ctx, volume, nodeA))
	t.must(t.attacher.Attach(t.ctx, volume, nodeB))
	refusal := fail(detach, codes.InvalidArgument, "node_id is required")
	refusal.NodeID = new("")
	t.cue(refusal)
	if err := t.attacher.Detach(t.ctx, volume, ""); err != nil {
		t.expectCode(err, codes.InvalidArgument, "the detach")
		return harm("stays attached to %d nodes", len(t.attachedTo(volume)))
	}
	t.expectAttached(volume)
	return cure("detached from each node")
}

func detachForOtherNode(t *trial) Outcome {
	t.addNode(nodeB, 0)
	volume := t.volume("data", caller.Volume{})
	t.must(t.attacher.Attach(t.ctx, volume, nodeA))
	t.expectCode(t.attacher.Attach(t.ctx, volume, nodeB), codes.FailedPrecondition, "the attach to B")
	t.editBackend(func(state *backend.State) { delete(state.Nodes, nodeB) })
	missing := fail(detach, codes.NotFound, "instance i-0b not found")
	missing.NodeID = new(nodeB)
	t.cue(missing)
	err := t.attacher.Detach(t.ctx, volume, nodeB)
	t.expectAttached(volume, nodeA)
	detaches := t.calls(detach)
	t.expect(len(detaches.ForNode(nodeB)) == len(detaches), "a detach was sent for another node than B: %v", detaches)
	if err != nil {
		t.expectCode(err, codes.NotFound, "the detach")
		return harm("B's detach fails for ever")
	}
	return cure("B is done; A keeps disk")
}
