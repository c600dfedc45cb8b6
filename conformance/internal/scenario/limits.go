package scenario

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
)

const maxPublishes = 4 // publishes at once

func limitScenarios() []Scenario {
	return []Scenario{
		{
			Name: "one-action-per-machine", Policy: "limits", Settings: "{perNode: 1}", play: oneActionPerMachine,
			Fault: "The cloud takes one action per machine at a time",
		},
		{
			Name: "burst-exhausts-memory", Policy: "limits", Settings: fmt.Sprintf("{concurrency: %d}", maxPublishes), play: burstExhaustsMemory,
			Fault: "A burst of mounts exhausts the driver's memory",
		},
	}
}

func oneActionPerMachine(t *trial) Outcome {
	t.addNode(nodeB, 0)
	t.cue(cue.Cue{Fault: cue.BusyNode, Method: attach, Message: "the machine has a pending action"}, cue.Cue{Fault: cue.Slow, Method: attach})
	var attaches []*pending
	for i, node := range []string{nodeA, nodeA, nodeA, nodeB, nodeB, nodeB} {
		volume := t.volume(fmt.Sprint("data-", i), caller.Volume{})
		attaches = append(attaches, begin(func() error { return t.attacher.Attach(t.ctx, volume, node) }))
	}
	// No attach can finish yet, so a call for each node shows that the nodes run side by side.
	t.wait("an attach for each node", func() bool {
		calls := t.calls(attach)
		return len(calls.ForNode(nodeA)) > 0 && len(calls.ForNode(nodeB)) > 0 && t.arrived(attach)+returned(attaches) >= len(attaches)
	})
	t.cue(cue.Cue{Fault: cue.BusyNode, Method: attach})
	if failed := failures(attaches); failed > 0 {
		return harm("%d of %d attaches fail", failed, len(attaches))
	}
	for _, node := range []string{nodeA, nodeB} {
		peak := t.calls(attach).ForNode(node).Peak()
		t.expect(peak == 1, "%d calls overlapped on %s", peak, node)
	}
	return cure("all %d attach, one a node", len(attaches))
}

func returned(calls []*pending) (n int) {
	for _, call := range calls {
		if call.done() {
			n++
		}
	}
	return n
}

func burstExhaustsMemory(t *trial) Outcome {
	const burst = 12
	t.setContent("v1")
	memory := cue.Cue{Fault: cue.OutOfMemory, Method: publish, Limit: maxPublishes}
	t.cue(memory, cue.Cue{Fault: cue.Slow, Method: publish})
	var mounts []*pending
	for i := range burst {
		mounts = append(mounts, begin(func() error { return t.mount(secretsPod(fmt.Sprint("pod-", i))) }))
	}
	t.wait("the burst to arrive", func() bool {
		return t.driver.Exited() || (t.broker != nil && t.arrived(publish) == burst && len(t.calls(publish)) > 1)
	})
	if t.driver.Exited() {
		return harm("driver killed; mounts fail")
	}
	probe, err := csi.NewIdentityClient(t.conn).Probe(t.ctx, &csi.ProbeRequest{})
	t.must(err)
	t.expect(probe.GetReady().GetValue(), "Probe says not ready during the burst")
	late := secretsPod("late")
	t.expectCode(t.withCallerDeadline(func(ctx context.Context) error { return t.kubelet.Mount(ctx, late) }), codes.DeadlineExceeded, "a queued publish")
	t.wait("the broker to drop the expired publish", func() bool { return t.arrived(publish) == burst })
	t.cue(memory)
	failed, calls := failures(mounts), t.calls(publish)
	t.expect(failed == 0 && calls.Peak() <= maxPublishes, "%d mounts failed; %d ran at once", failed, calls.Peak())
	t.expect(len(calls.ForVolume(late.Volume.ID)) == 0, "an expired waiter was sent")
	return cure("all %d mount, %d at a time", burst, calls.Peak())
}
