package scenario

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/conformance/internal/backend"
	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/must"
)

// These scripts play the faults of attaches, detaches, creates and lists.

func machineDeleted(t *trial) Outcome {
	volume, throttled, inUse := t.attached("data", nodeB), t.attached("logs", nodeB), t.attached("live", nodeA)
	t.editBackend(func(state *backend.State) {
		delete(state.Nodes, nodeB)
		clear(state.Volumes[volume.ID].Attachments)
		clear(state.Volumes[throttled.ID].Attachments)
	})
	throttle := fail(detach, codes.NotFound, "lookup failed: request limit exceeded")
	throttle.VolumeID = throttled.ID
	t.cue(throttle, fail(detach, codes.NotFound, "instance i-0b not found"))
	t.expectCode(t.attacher.Detach(t.ctx, throttled, nodeB), codes.NotFound, "a throttled detach")
	must.Be(t.attacher.Detach(t.ctx, inUse, nodeA) != nil, "a disk that the driver reports as attached counted as detached")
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
	must.Do(t.attacher.Detach(t.ctx, volume, oldID))
	t.expectAttached(volume)
	return cure("attach, detach by alias")
}

func detachWithoutNode(t *trial) Outcome {
	volume := t.volume("shared", caller.Volume{Mode: caller.ReadWriteMany})
	must.Do(t.attacher.Attach(t.ctx, volume, nodeA))
	must.Do(t.attacher.Attach(t.ctx, volume, nodeB))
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
	volume := t.attached("data", nodeA)
	t.expectCode(t.attacher.Attach(t.ctx, volume, nodeB), codes.FailedPrecondition, "the attach to B")
	t.editBackend(func(state *backend.State) { delete(state.Nodes, nodeB) })
	missing := fail(detach, codes.NotFound, "instance i-0b not found")
	missing.NodeID = new(nodeB)
	t.cue(missing)
	err := t.attacher.Detach(t.ctx, volume, nodeB)
	t.expectAttached(volume, nodeA)
	detaches := t.calls(detach)
	must.Be(len(detaches.ForNode(nodeB)) == len(detaches), "a detach was sent for another node than B: %v", detaches)
	if err != nil {
		t.expectCode(err, codes.NotFound, "the detach")
		return harm("B's detach fails for ever")
	}
	return cure("B is done; A keeps disk")
}

const reassertEvery = 200 * time.Millisecond

func detachedBehindBack(t *trial) Outcome {
	volume := t.attached("data", nodeB)
	t.editBackend(func(state *backend.State) { clear(state.Volumes[volume.ID].Attachments) })
	reconcileLater := func() {
		time.Sleep(2 * reassertEvery)
		must.Do(t.attacher.Reconcile(t.ctx))
	}
	reconcileLater()
	if len(t.attachedTo(volume)) == 0 {
		return harm("the disk stays detached")
	}
	t.expectAttached(volume, nodeB)
	must.Do(t.attacher.Detach(t.ctx, volume, nodeB))
	reconcileLater()
	t.expectAttached(volume)
	return cure("attached again, same node")
}

func attachLimitTooHigh(t *trial) Outcome {
	const slots = 5
	t.addNode(nodeA, slots)
	info := must.Get(caller.NodeInfo(t.ctx, t.socket()))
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
	want := must.Get(caller.NodeInfo(t.ctx, t.driver.Socket))
	want.MaxVolumesPerNode = slots
	must.Be(proto.Equal(info, want), "the node is described as {%v}, not {%v}", info, want)
	t.restartBroker("{reserve: 100}")
	least := must.Get(caller.NodeInfo(t.ctx, t.socket())).GetMaxVolumesPerNode()
	must.Be(least == 1, "reserving more than the node has gave the limit %d, not 1", least)
	return cure("limit is %d; all attach", info.GetMaxVolumesPerNode())
}

func fullNodeMiscoded(t *trial) Outcome {
	t.addNode(nodeA, 1)
	t.attached("first", nodeA)
	volume := t.volume("second", caller.Volume{})
	t.cue(cue.Cue{Fault: cue.WrongCode, Method: attach, Code: cue.Code(codes.Internal)})
	t.expectCode(t.attacher.Attach(t.ctx, volume, "no-such-node"), codes.Internal, "an error with another text")
	err := t.attacher.Attach(t.ctx, volume, nodeA)
	must.Be(strings.Contains(status.Convert(err).Message(), "has no free slot"), "the driver's text is missing from: %v", err)
	if status.Code(err) == codes.Internal {
		return harm("Internal; cause is hidden")
	}
	t.expectCode(err, codes.ResourceExhausted, "the attach")
	return cure("%s + text", status.Code(err))
}

func createGivesUpEarly(t *trial) Outcome {
	t.cue(cue.Cue{Fault: cue.FailAfter, Method: create, Times: 1, Message: "the disk is still creating"})
	_, err := t.provisioner.Create(t.ctx, "data", caller.Volume{})
	must.Be(err != nil && len(t.state().Volumes) == 1, "the create got %v and made %d volumes", err, len(t.state().Volumes))
	must.Do(t.provisioner.Delete(t.ctx, "data"))
	if len(t.state().Volumes) > 0 {
		return harm("disk outlives its claim")
	}
	t.expectCode(err, codes.Unavailable, "the create")
	return cure("disk goes with its claim")
}

func detachDoesNothing(t *trial) Outcome {
	volume := t.attached("data", nodeA)
	t.cue(cue.Cue{Fault: cue.SkipWork, Method: detach, Times: 1})
	if err := t.attacher.Detach(t.ctx, volume, nodeA); err != nil {
		t.expectCode(err, codes.Unavailable, "the first detach")
		must.Do(t.attacher.Detach(t.ctx, volume, nodeA))
	}
	if err := t.attacher.Attach(t.ctx, volume, nodeB); err != nil {
		t.expectAttached(volume, nodeA)
		return harm("the pod cannot move")
	}
	t.expectAttached(volume, nodeB)
	return cure("repeated; the pod moves")
}

func listTooLarge(t *trial) Outcome {
	const volumes = 1500
	t.editBackend(func(state *backend.State) {
		for i := range volumes {
			state.Volumes[fmt.Sprint("vol-", i)] = &backend.Volume{Context: map[string]string{"tags": strings.Repeat("x", 3000)}}
		}
	})
	entries, err := t.attacher.List(t.ctx)
	if err != nil {
		t.expectCode(err, codes.ResourceExhausted, "the list")
		return harm("no entry arrives")
	}
	seen := map[string]bool{}
	for _, entry := range entries {
		seen[entry.GetVolume().GetVolumeId()] = true
	}
	must.Be(len(seen) == volumes && len(entries) == volumes, "%d entries came for %d of %d volumes", len(entries), len(seen), volumes)
	must.Be(len(t.calls(list)) == 1, "the driver listed %d times", len(t.calls(list)))
	return cure("all %d arrive once", volumes)
}

func listTooSlow(t *trial) Outcome {
	volume := t.attached("data", nodeA)
	t.editBackend(func(state *backend.State) { clear(state.Volumes[volume.ID].Attachments) })
	t.cue(cue.Cue{Fault: cue.Slow, Method: list, For: 3 * callerDeadline})
	t.wait("a list to arrive, or four to be dropped", func() bool {
		err := t.withCallerDeadline(t.attacher.Reconcile)
		must.Be(!caller.Final(err), "a pass got a final code: %v", err)
		// The attacher's next pass comes a minute later.
		t.wait("the list to end", func() bool { return t.unfinished(list) == 0 })
		dropped := t.calls(list).Where(func(c calllog.Call) bool { return codes.Code(c.Code) != codes.OK })
		return len(t.attachedTo(volume)) > 0 || len(dropped) >= 4
	})
	if len(t.attachedTo(volume)) == 0 {
		return harm("the disk stays detached")
	}
	return cure("next pass attaches it")
}
