package scenario

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
)

func deadlineScenarios() []Scenario {
	return []Scenario{
		{
			Name: "slow-format-restarts", Policy: "deadline", play: slowFormatRestarts,
			Fault: "A format takes three caller deadlines, and restarts each time",
		},
		{
			Name: "detach-cut-off", Policy: "deadline", play: detachCutOff,
			Fault: "A detach is cut off by the deadline, and the delete then finds the disk in use",
		},
		{
			Name: "call-hangs", Policy: "deadline", play: callHangs,
			Fault: "A call hangs for good, and each repeat gets ABORTED",
		},
	}
}

func slowFormatRestarts(t *trial) Outcome {
	pod := caller.Pod{Name: "db", Volume: t.volume("data", caller.Volume{})}
	t.cue(cue.Cue{Fault: cue.Slow, Method: stage, For: 3 * callerDeadline, Times: 1})
	formats := func() calllog.Calls {
		return t.calls(stage).Where(func(c calllog.Call) bool { return len(c.Faults) > 0 })
	}
	finished := func() bool {
		return len(formats().Where(func(c calllog.Call) bool { return codes.Code(c.Code) == codes.OK })) > 0
	}
	t.wait("the format to finish or restart", func() bool {
		err := t.withCallerDeadline(func(ctx context.Context) error { return t.kubelet.Mount(ctx, pod) })
		t.expect(!caller.Final(err), "a try got a final code: %v", err)
		return finished() || len(formats()) >= 4
	})
	if !finished() {
		return harm("%d starts, never finished", len(formats()))
	}
	t.must(t.mount(pod))
	t.expect(len(formats()) == 1 && t.mounted(t.kubelet.Target(pod)), "the format ran %d times", len(formats()))
	return cure("runs once; pod starts")
}

func detachCutOff(t *trial) Outcome {
	volume := t.volume("data", caller.Volume{})
	t.must(t.attacher.Attach(t.ctx, volume, nodeA))
	t.cue(cue.Cue{Fault: cue.Slow, Method: detach})
	t.cutOff(detach, func(ctx context.Context) error { return t.attacher.Detach(ctx, volume, nodeA) })
	deletion := begin(func() error { return t.provisioner.Delete(t.ctx, "data") })
	t.wait("the delete to arrive", func() bool { return deletion.done() || t.arrived(remove) > 0 })
	if t.broker == nil {
		t.wait("the driver to drop the detach", func() bool { return len(t.calls(detach).Where(calllog.Call.Running)) == 0 })
	}
	t.cue()
	if err := deletion.result(); err != nil {
		t.expectCode(err, codes.FailedPrecondition, "the delete")
		t.expectAttached(volume, nodeA)
		return harm("delete fails: disk in use")
	}
	t.expect(len(t.calls(detach)) == 1 && len(t.state().Volumes) == 0, "%d detaches; %d volumes left", len(t.calls(detach)), len(t.state().Volumes))
	return cure("detach ends, then delete")
}

func callHangs(t *trial) Outcome {
	const repeats = 3
	pod := caller.Pod{Name: "db", Volume: t.volume("data", caller.Volume{})}
	mount := func(ctx context.Context) error { return t.kubelet.Mount(ctx, pod) }
	t.cue(cue.Cue{Fault: cue.Hang, Method: stage, VolumeID: pod.Volume.ID})
	t.cutOff(stage, mount)
	aborted, expired := 0, 0
	t.wait("the repeats", func() bool {
		if err := t.withCallerDeadline(mount); status.Code(err) == codes.Aborted {
			aborted++
		} else {
			t.expect(err != nil && !caller.Final(err), "a repeat got %v", err)
			expired++
		}
		// Without a broker, a repeat expires only because the machine is slow.
		return aborted == repeats || (t.broker != nil && expired == repeats)
	})
	if aborted == repeats {
		return harm("%d repeats, all ABORTED", aborted)
	}
	t.must(t.mount(caller.Pod{Name: "other", Volume: t.volume("other", caller.Volume{})}))
	sent := len(t.calls(stage).ForVolume(pod.Volume.ID))
	t.expect(sent == 1, "the driver got %d calls for the hung volume", sent)
	age := 0.0
	for _, call := range t.running(stage) {
		if call.VolumeID == pod.Volume.ID {
			age = max(age, call.AgeSeconds)
		}
	}
	t.expect(age >= (repeats*callerDeadline).Seconds(), "status shows the hung call as %.1fs old", age)
	return cure("one call, %.1fs in status", age)
}
