//go:build long

package proof

import (
	"fmt"
	"slices"
	"testing"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// expectHeld holds that status and the gauge show just these volumes.
func (n *node) expectHeld(volumes ...string) {
	n.t.Helper()
	status, err := n.broker.Status(n.ctx)
	n.must(err)
	var held []string
	for _, h := range status.Drivers[0].Held {
		held = append(held, h.VolumeID)
	}
	if !slices.Equal(held, volumes) || !hasLine(n.metrics(), "csiward_held_volumes{", fmt.Sprintf("} %d\n", len(volumes))) {
		n.t.Errorf("status shows %q as held, want %q and that many in the gauge", held, volumes)
	}
}

// queued counts the calls that a policy keeps waiting.
func (n *node) queued() int {
	n.t.Helper()
	running, err := n.broker.Running(n.ctx)
	n.must(err)
	return len(slices.DeleteFunc(running, func(r harness.Running) bool { return !r.Queued() }))
}

func TestHoldOutlastsTheBrokerAndYieldsToABypassOrARelease(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	spec := harness.BrokerSpec{Metrics: true, Policies: []string{"{use: retry, settings: {attempts: 9, backoff: 1ms}}", "hold"}}
	crashing := harness.DriverSpec{Flags: []string{"--cue", "{fault: outOfMemory, method: NodeStageVolume, volumeId: vol-bad}"}}
	n.startDriver(crashing)
	n.startBroker(spec)
	n.connect()
	bad, other := caller.Pod{Name: "bad", Volume: n.volume("bad", caller.Volume{})}, caller.Pod{Name: "other", Volume: n.volume("other", caller.Volume{})}
	mount := begin(func() error { return n.kubelet.Mount(n.ctx, bad) })
	for range 2 {
		n.wait("the driver to die", n.driver.Exited)
		n.startDriver(crashing)
	}
	n.expectUnavailable(mount(), "the driver died 2 times", "csiward release vol-bad")
	n.expectReplay("vol-bad")

	n.broker.Kill()
	n.startBroker(spec)
	n.expectUnavailable(n.kubelet.Mount(n.ctx, bad), "the driver died 2 times")
	n.must(n.kubelet.Mount(n.ctx, other))
	n.must(n.kubelet.Delete(n.ctx, bad))
	n.expectHeld("vol-bad")
	if text := n.command("status"); !hasLine(text, "HELD: vol-bad, by policy hold", "NodeStageVolume") {
		t.Errorf("status does not show the hold:\n%s", text)
	}
	if stages := n.received().To(stage).ForVolume("vol-bad"); len(stages) != 2 {
		t.Errorf("the driver got %d stages of the volume", len(stages))
	}

	n.cue()
	n.command("bypass", "on", "--volume", "vol-bad")
	n.expectHeld()
	n.command("bypass", "off", "--volume", "vol-bad")
	n.expectHeld("vol-bad")
	n.command("release", "vol-bad")
	n.expectHeld()
	n.must(n.kubelet.Mount(n.ctx, bad))
}

func TestHoldFindsTheOneToBlameForASharedDeath(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{})
	n.startBroker(harness.BrokerSpec{Metrics: true, Policies: []string{"hold"}})
	n.connect()
	var pods []caller.Pod
	for _, name := range []string{"bad", "first", "second"} {
		pods = append(pods, caller.Pod{Name: name, Volume: n.volume(name, caller.Volume{})})
	}
	// crash kills the driver once all the pods' stages are under way, and returns the results of those that it had not been sent.
	crash := func(pods []caller.Pod, atOnce int) (waited []func() error) {
		n.cue(cue.Cue{Fault: cue.Slow, Method: stage})
		before := len(n.received().To(stage))
		sent := func() int { return len(n.received().To(stage)) - before }
		var mounts []func() error
		for i, pod := range pods {
			mounts = append(mounts, begin(func() error { return n.kubelet.Mount(n.ctx, pod) }))
			n.wait("the stage", func() bool { return sent()+n.queued() == i+1 })
		}
		if sent() != atOnce {
			t.Fatalf("%d stages ran at once, want %d", sent(), atOnce)
		}
		n.driver.Kill()
		for _, mount := range mounts[:atOnce] {
			n.expectUnavailable(mount())
		}
		n.startDriver(harness.DriverSpec{})
		return mounts[atOnce:]
	}
	crash(pods, len(pods))
	for _, mount := range crash(pods, 1) {
		n.must(mount())
	}
	n.expectHeld()
	crash(pods[:1], 1)
	n.expectHeld("vol-bad")
}
