//go:build long

package proof

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// The tests in this file show whom the generic profile blames when its driver dies, and what that costs.

const stats = "NodeGetVolumeStats"

func genericWithMetrics() harness.BrokerSpec {
	spec := enforcing("{profile: auto}")
	spec.Metrics = true
	return spec
}

func soundDriver() harness.DriverSpec { return harness.DriverSpec{Propagation: harness.Bidirectional} }

// slowAt is a driver whose calls of these methods wait until its cues are replaced.
func slowAt(methods ...string) harness.DriverSpec {
	spec := soundDriver()
	for _, method := range methods {
		spec.Flags = append(spec.Flags, "--cue", "{fault: slow, method: "+method+"}")
	}
	return spec
}

// awaitOpen waits until the running instance has this many calls of the method.
func (n *node) awaitOpen(since time.Time, method string, count int) {
	n.t.Helper()
	n.wait("the driver to get "+method, func() bool {
		calls, err := n.Calls()
		n.must(err)
		open := 0
		for _, c := range calls.To(method) {
			if c.Running() && c.Start.After(since) {
				open++
			}
		}
		return open >= count
	})
}

// keepCalling repeats a call until it succeeds or stop is called.
func (n *node) keepCalling(call func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(n.ctx)
	done := begin(func() error { return harness.Wait(ctx, "an OK", func() (bool, error) { return call(ctx) == nil, nil }) })
	return func() {
		cancel()
		_ = done() // it was stopped
	}
}

func TestAVolumeIsNotBlamedWhileAnothersStatsCallIsOpen(t *testing.T) {
	t.Parallel()
	slow := slowAt(stage, stats)
	withAndWithoutBroker(t, soundDriver(), genericWithMetrics(), func(n *node) {
		running, sound := n.newPod("running", caller.Volume{}), n.newPod("sound", caller.Volume{})
		n.expectWorks(running)
		n.cue(cue.Cue{Fault: cue.Slow, Method: stage}, cue.Cue{Fault: cue.Slow, Method: stats})
		started := time.Now()
		stopStats := n.keepCalling(func(ctx context.Context) error {
			_, err := csi.NewNodeClient(n.conn).NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: running.Volume.ID, VolumePath: n.kubelet.Target(running)})
			return err
		})
		defer stopStats()
		for _, next := range []harness.DriverSpec{slow, soundDriver()} {
			mount := begin(func() error { return n.mount(sound) })
			n.awaitOpen(started, stage, 1)
			n.awaitOpen(started, stats, 1)
			n.driver.Kill()
			started = time.Now()
			n.startDriver(next)
			n.expectUnavailable(mount())
		}
		if n.expectWorks(sound); n.broker != nil {
			n.expectHeld()
		}
	})
}

func TestASoundPodWhoseDriverIsKilledTwiceStartsWithinTheMinute(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, slowAt(stage), genericWithMetrics(), func(n *node) {
		pod, started := n.newPod("sound", caller.Volume{}), time.Now()
		var sent time.Time
		refusals := 0
		mounted := begin(func() error { // with kubelet's deadline and back-off
			for ; n.ctx.Err() == nil; time.Sleep(n.kubelet.Backoff(pod.Volume)) {
				ctx, cancel := context.WithTimeout(n.ctx, 2*time.Minute)
				sent = time.Now()
				err := n.kubelet.Mount(ctx, pod)
				if cancel(); err == nil {
					return nil
				} else if strings.Contains(err.Error(), "held for another") {
					refusals++
				}
			}
			return n.ctx.Err()
		})
		for _, next := range []harness.DriverSpec{slowAt(stage), soundDriver()} {
			n.awaitOpen(started, stage, 1)
			n.driver.Kill()
			started = time.Now()
			n.startDriver(next)
		}
		n.must(mounted())
		n.t.Logf("the pod started %s after the second death, and %d refusals", time.Since(started).Round(time.Millisecond), refusals)
		// More refusals than suspicion allows, and the call that succeeds is one of the first minute.
		if (refusals > 3) != (n.broker != nil) || sent.Sub(started) > time.Minute {
			n.t.Errorf("after %d refusals, the call that started the pod came %s after the second death", refusals, sent.Sub(started))
		}
		if n.expectCalls(stage, 3); n.broker != nil {
			n.expectHeld()
		}
	})
}

func TestASuspectThatHangsGivesUpItsTurn(t *testing.T) {
	t.Parallel()
	withAndWithoutBroker(t, slowAt(stage), genericWithMetrics(), func(n *node) {
		hung, sound, started := n.newPod("hung", caller.Volume{}), n.newPod("sound", caller.Volume{}), time.Now()
		first, second := begin(func() error { return n.mount(hung) }), begin(func() error { return n.mount(sound) })
		n.awaitOpen(started, stage, 2)
		n.driver.Kill()
		started = time.Now()
		n.startDriver(soundDriver())
		n.expectUnavailable(first())
		n.expectUnavailable(second())

		n.cue(cue.Cue{Fault: cue.Slow, Method: stage, VolumeID: hung.Volume.ID})
		first = begin(func() error { return n.mount(hung) })
		n.awaitOpen(started, stage, 1)
		second = begin(func() error { return n.mount(sound) })
		if n.broker != nil {
			n.wait("the sound volume to wait for its turn", func() bool { return n.queued() == 1 })
		}
		n.must(second())
		if n.broker != nil && strings.Contains(n.broker.Output(), "let-go") {
			n.t.Error("the turn lasted until the core let go")
		}
		n.cue()
		n.must(first())
	})
}

func TestADeleteThatKillsTheControllerDoesSoTwice(t *testing.T) {
	t.Parallel()
	const rounds = 5
	deadly := soundDriver()
	deadly.Flags = append(deadly.Flags, "--cue", "{fault: outOfMemory, method: DeleteVolume, volumeId: vol-bad}")
	for name, company := range map[string]bool{"alone": false, "each time beside another delete": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutBroker(t, deadly, genericWithMetrics(), func(n *node) {
				deleteVolume := func(id string) error {
					_, err := csi.NewControllerClient(n.conn).DeleteVolume(n.ctx, &csi.DeleteVolumeRequest{VolumeId: id})
					return err
				}
				bad, others := n.volume("bad", caller.Volume{}), make([]caller.Volume, rounds)
				for i := range others {
					others[i] = n.volume(fmt.Sprint("other-", i), caller.Volume{})
				}
				crashes := func() int { return len(n.received().To(remove).ForVolume(bad.ID)) }
				for _, other := range others {
					before, beside := crashes(), func() error { return nil }
					if company {
						since := time.Now()
						n.must(n.driver.Cue(n.ctx, cue.Cue{Fault: cue.OutOfMemory, Method: remove, VolumeID: bad.ID}, cue.Cue{Fault: cue.Slow, Method: remove}))
						beside = begin(func() error { return deleteVolume(other.ID) })
						n.awaitOpen(since, remove, 1)
					}
					n.expectUnavailable(deleteVolume(bad.ID))
					if crashes() > before {
						n.wait("the driver to die", n.driver.Exited)
						n.startDriver(deadly)
					} else {
						n.cue(cue.Cue{Fault: cue.OutOfMemory, Method: remove, VolumeID: bad.ID})
					}
					_ = beside() // it is lost if the driver has died
					n.wait("another delete", func() bool { return deleteVolume(other.ID) == nil })
				}
				want := rounds
				if n.broker != nil {
					want = 2
					n.expectHeld(bad.ID)
				}
				if crashes() != want {
					n.t.Errorf("%d tries of the delete killed the driver %d times, want %d", rounds, crashes(), want)
				}
			})
		})
	}
}

func TestHoldWritesNothingOnAHealthyDriver(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(soundDriver())
	n.startBroker(genericWithMetrics())
	n.connect()
	pod := n.newPod("web", caller.Volume{})
	n.expectWorks(pod)
	commits := n.sample("csiward_journal_commits_total")
	for range 20 {
		n.must(n.mount(pod))
	}
	n.expectCalls(publish, 21)
	if now := n.sample("csiward_journal_commits_total"); now != commits || commits == 0 {
		n.t.Errorf("the repeats took the journal's commits from %v to %v", commits, now)
	}
	if text := n.command("explain", pod.Volume.ID); strings.Contains(text, "Notes") {
		n.t.Errorf("the volume has notes:\n%s", text)
	}
}
