package scenario

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/must"
	"github.com/csiward/csiward/internal/slice"
)

// These scripts play a driver that fails, is slow, is overloaded or crashes.

func attachBlips(t *trial) Outcome {
	volume, other := t.volume("data", caller.Volume{}), t.volume("other", caller.Volume{})
	blip := fail(attach, codes.Unavailable, "the API is restarting")
	blip.Times = 2
	t.cue(blip)
	if err := t.attacher.Attach(t.ctx, volume, nodeA); err != nil {
		t.expectCode(err, codes.Unavailable, "the attach")
		t.expectAttached(volume)
		return harm("attach fails; pod waits")
	}
	t.expectAttached(volume, nodeA)
	attempts := len(t.calls(attach))
	must.Be(attempts == 3, "the driver saw %d attempts, not 3", attempts)

	blip.Times = 0
	t.cue(blip)
	ctx, leave := context.WithCancel(t.ctx)
	defer leave()
	abandoned := begin(func() error { return t.attacher.Attach(ctx, other, nodeA) })
	t.wait("the first attempt", func() bool { return len(t.calls(attach).ForVolume(other.ID)) > 0 })
	leave()
	must.Be(abandoned.failed(), "an attach that always fails got OK")
	before := len(t.calls(attach))
	t.wait("the broker to drop the attach", func() bool { return len(t.running(attach)) == 0 })
	// One attempt may have been on its way as the caller left.
	late := len(t.calls(attach)) - before
	must.Be(late <= 1, "%d attempts came after the caller had gone", late)
	return cure("one OK, after %d attempts", attempts)
}

func outage(t *trial) Outcome {
	const wanted = 100
	tries := 1
	if t.broker == nil {
		tries = 3 // what retrying costs with no shared budget
	}
	t.cue(fail(attach, codes.Unavailable, "the region is down"))
	start := time.Now()
	for i := range wanted {
		for range tries {
			t.expectCode(t.attacher.Attach(t.ctx, caller.Volume{ID: fmt.Sprint("vol-", i)}, nodeA), codes.Unavailable, "an attach")
		}
	}
	seen := len(t.calls(attach))
	if seen == 3*wanted {
		return harm("retries: %d calls for %d", seen, wanted)
	}
	budget := 10 + wanted/10 + int(time.Since(start).Seconds()) + 1
	must.Be(seen > wanted && seen <= wanted+budget, "the driver saw %d calls for %d, with a budget of %d retries", seen, wanted, budget)
	return cure("budget: %d calls for %d", seen, wanted)
}

func slowFormatRestarts(t *trial) Outcome {
	pod := t.pod("db", "data", caller.Volume{})
	t.cue(cue.Cue{Fault: cue.Slow, Method: stage, For: 3 * callerDeadline, Times: 1})
	formats := func() calllog.Calls {
		return t.calls(stage).Where(func(c calllog.Call) bool { return len(c.Faults) > 0 })
	}
	finished := func() bool {
		return len(formats().Where(func(c calllog.Call) bool { return codes.Code(c.Code) == codes.OK })) > 0
	}
	t.wait("the format to finish or restart", func() bool {
		err := t.withCallerDeadline(func(ctx context.Context) error { return t.kubelet.Mount(ctx, pod) })
		must.Be(!caller.Final(err), "a try got a final code: %v", err)
		return finished() || len(formats()) >= 4
	})
	if !finished() {
		return harm("%d starts, never finished", len(formats()))
	}
	must.Do(t.mount(pod))
	must.Be(len(formats()) == 1 && t.mounted(t.kubelet.Target(pod)), "the format ran %d times", len(formats()))
	return cure("runs once; pod starts")
}

func detachCutOff(t *trial) Outcome {
	volume := t.attached("data", nodeA)
	t.cue(cue.Cue{Fault: cue.Slow, Method: detach})
	t.cutOff(detach, func(ctx context.Context) error { return t.attacher.Detach(ctx, volume, nodeA) })
	deletion := begin(func() error { return t.provisioner.Delete(t.ctx, "data") })
	t.wait("the delete to arrive", func() bool { return deletion.done() || t.arrived(remove) > 0 })
	if t.broker == nil {
		t.wait("the driver to drop the detach", func() bool { return t.unfinished(detach) == 0 })
	}
	t.cue()
	if err := deletion.result(); err != nil {
		t.expectCode(err, codes.FailedPrecondition, "the delete")
		t.expectAttached(volume, nodeA)
		return harm("delete fails: disk in use")
	}
	must.Be(len(t.calls(detach)) == 1 && len(t.state().Volumes) == 0, "%d detaches; %d volumes left", len(t.calls(detach)), len(t.state().Volumes))
	return cure("detach ends, then delete")
}

func callHangs(t *trial) Outcome {
	const repeats = 3
	pod := t.pod("db", "data", caller.Volume{})
	mount := func(ctx context.Context) error { return t.kubelet.Mount(ctx, pod) }
	t.cue(cue.Cue{Fault: cue.Hang, Method: stage, VolumeID: pod.Volume.ID})
	t.cutOff(stage, mount)
	aborted, expired := 0, 0
	t.wait("the repeats", func() bool {
		if err := t.withCallerDeadline(mount); status.Code(err) == codes.Aborted {
			aborted++
		} else {
			must.Be(err != nil && !caller.Final(err), "a repeat got %v", err)
			expired++
		}
		// Without a broker, a repeat expires only because the machine is slow.
		return aborted == repeats || (t.broker != nil && expired == repeats)
	})
	if aborted == repeats {
		return harm("%d repeats, all ABORTED", aborted)
	}
	must.Do(t.mount(t.pod("other", "other", caller.Volume{})))
	sent := len(t.calls(stage).ForVolume(pod.Volume.ID))
	must.Be(sent == 1, "the driver got %d calls for the hung volume", sent)
	age := 0.0
	for _, call := range t.running(stage) {
		if call.VolumeID == pod.Volume.ID {
			age = max(age, call.AgeSeconds)
		}
	}
	must.Be(age >= (repeats*callerDeadline).Seconds(), "status shows the hung call as %.1fs old", age)
	return cure("one call, %.1fs in status", age)
}

const maxPublishes = 4 // publishes at once

func oneActionPerMachine(t *trial) Outcome {
	t.cue(cue.Cue{Fault: cue.BusyNode, Method: attach, Message: "the machine has a pending action"}, cue.Cue{Fault: cue.Slow, Method: attach})
	var attaches []*pending
	for i, node := range []string{nodeA, nodeA, nodeA, nodeB, nodeB, nodeB} {
		volume := t.volume(fmt.Sprint("data-", i), caller.Volume{})
		attaches = append(attaches, begin(func() error { return t.attacher.Attach(t.ctx, volume, node) }))
	}
	// No attach can finish yet, so a call for each node shows that the nodes run side by side.
	t.wait("an attach for each node", func() bool {
		calls := t.calls(attach)
		return len(calls.ForNode(nodeA)) > 0 && len(calls.ForNode(nodeB)) > 0 && t.arrived(attach)+len(slice.Filter(attaches, (*pending).done)) >= len(attaches)
	})
	t.cue(cue.Cue{Fault: cue.BusyNode, Method: attach})
	if failed := len(slice.Filter(attaches, (*pending).failed)); failed > 0 {
		return harm("%d of %d attaches fail", failed, len(attaches))
	}
	for _, node := range []string{nodeA, nodeB} {
		peak := t.calls(attach).ForNode(node).Peak()
		must.Be(peak == 1, "%d calls overlapped on %s", peak, node)
	}
	return cure("all %d attach, one a node", len(attaches))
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
	probe := must.Get(csi.NewIdentityClient(t.conn).Probe(t.ctx, &csi.ProbeRequest{}))
	must.Be(probe.GetReady().GetValue(), "Probe says not ready during the burst")
	late := secretsPod("late")
	t.expectCode(t.withCallerDeadline(func(ctx context.Context) error { return t.kubelet.Mount(ctx, late) }), codes.DeadlineExceeded, "a queued publish")
	t.wait("the broker to drop the expired publish", func() bool { return t.arrived(publish) == burst })
	t.cue(memory)
	failed, calls := len(slice.Filter(mounts, (*pending).failed)), t.calls(publish)
	must.Be(failed == 0 && calls.Peak() <= maxPublishes, "%d mounts failed; %d ran at once", failed, calls.Peak())
	must.Be(len(calls.ForVolume(late.Volume.ID)) == 0, "an expired waiter was sent")
	return cure("all %d mount, %d at a time", burst, calls.Peak())
}

func volumeCrashesDriver(t *trial) Outcome {
	const rounds = 4
	bad := t.pod("bad", "bad", caller.Volume{})
	other := t.pod("other", "other", caller.Volume{})
	crashes, refusal := 0, error(nil)
	for range rounds {
		t.cue(cue.Cue{Fault: cue.OutOfMemory, Method: stage, VolumeID: bad.Volume.ID})
		refusal = t.mount(bad)
		t.expectCode(refusal, codes.Unavailable, "the bad volume's stage")
		if len(t.calls(stage)) > crashes {
			crashes++
			t.driver.Kill()
			t.driver = t.startDriver(harness.DriverSpec{})
		}
	}
	if crashes == rounds {
		return harm("%d tries, %d crashes", rounds, crashes)
	}
	must.Be(crashes == 2 && strings.Contains(refusal.Error(), "csiward release "+bad.Volume.ID), "%d crashes, and then: %v", crashes, refusal)
	must.Do(t.mount(other))
	t.cue()
	t.expectCode(t.mount(bad), codes.Unavailable, "the held volume's stage")
	must.Get(t.broker.Command(t.ctx, "release", bad.Volume.ID))
	must.Do(t.mount(bad))
	return cure("held at %d; others start", crashes)
}

func restoreRestarts(t *trial) Outcome {
	const tooMany = 6
	// Each call stands for a copy that the backend goes on with, though the driver has given it up.
	t.cue(cue.Cue{Fault: cue.Slow, Method: create})
	var err error
	held := func() bool { return strings.Contains(fmt.Sprint(err), "csiward release restored") }
	t.wait("the repeats to end", func() bool {
		err = t.withCallerDeadline(func(ctx context.Context) error {
			_, err := t.provisioner.Create(ctx, "restored", caller.Volume{})
			return err
		})
		must.Be(err != nil && !caller.Final(err), "a create got %v", err)
		return held() || len(t.calls(create)) >= tooMany
	})
	t.wait("the driver to drop its calls", func() bool { return len(t.calls(create).Where(calllog.Call.Running)) == 0 })
	copies := len(t.calls(create))
	if !held() {
		return harm("%d copies, and counting", copies)
	}
	must.Be(copies <= 3, "%d copies were begun", copies)
	t.cue()
	t.volume("other", caller.Volume{})
	return cure("%d copies; others served", copies)
}
