package operation_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/plugins/policy"
)

func TestG2Conflicts(t *testing.T) {
	otherStage := stage()
	otherStage.StagingTargetPath = "/other"
	remove := &csi.DeleteVolumeRequest{VolumeId: volume}
	for name, c := range map[string]struct {
		first, second proto.Message
		waits         bool
	}{
		"publish and its repeat":        {publish(), publish(), true},
		"publish and unpublish":         {publish(), unpublish(), true},
		"one target in two spellings":   {publish(), publishAt(target + "/"), true},
		"two targets":                   {publish(), publishAt("/other"), false},
		"stage and publish":             {stage(), publish(), true},
		"unrecorded unpublish, unstage": {unpublish(), unstage(), true},
		"two staging paths":             {stage(), otherStage, false},
		"expand and unpublish":          {&csi.NodeExpandVolumeRequest{VolumeId: volume, VolumePath: target}, unpublish(), true},
		"stats and unpublish":           {&csi.NodeGetVolumeStatsRequest{VolumeId: volume, VolumePath: target}, unpublish(), false},
		"attach and detach":             {attach("a"), detach("a"), true},
		"two nodes":                     {attach("a"), detach("b"), false},
		"detach from every node":        {attach("a"), detach(""), true},
		"detach and delete":             {detach("a"), remove, true},
		"snapshot and delete":           {&csi.CreateSnapshotRequest{Name: "s", SourceVolumeId: volume}, remove, true},
		"delete and get":                {remove, &csi.ControllerGetVolumeRequest{VolumeId: volume}, true},
		"delete of another volume":      {attach("a"), &csi.DeleteVolumeRequest{VolumeId: "other"}, false},
		"capabilities":                  {stage(), &csi.NodeGetCapabilitiesRequest{}, false},
	} {
		test(t, name, func(r *rig) {
			r.use(r.builtin("retry", ""))
			r.script(cue{takes: time.Second})
			first, second := r.begin(c.first, codes.OK), r.begin(c.second, codes.OK)
			if waited := len(r.takeSent()) == 1; waited != c.waits {
				r.Errorf("the second call waited: %v, want %v", waited, c.waits)
			}
			first()
			second()
		})
	}
}

func TestG2(t *testing.T) {
	for _, how := range []string{"no policy", "observe", "bypass"} {
		test(t, "nothing waits with "+how, func(r *rig) {
			p := r.builtin("retry", "")
			p.Observe = how == "observe"
			if how != "no policy" {
				r.use(p)
			}
			if how == "bypass" {
				r.bypassed.Store("retry", true)
			}
			r.script(cue{takes: time.Second})
			defer r.begin(publish(), codes.OK)()
			defer r.begin(unpublish(), codes.OK)()
			r.wantSent(policy.NodePublishVolume, policy.NodeUnpublishVolume)
		})
	}
	test(t, "a waiter whose caller has gone is never sent", func(r *rig) {
		r.use(r.builtin("retry", ""))
		r.script(cue{takes: 30 * time.Second})
		first := r.begin(publish(), codes.OK)
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		if got := r.send(ctx, unpublish()).Status.Code(); got != codes.DeadlineExceeded {
			r.Errorf("got %v", got)
		}
		first()
		r.wantSent(policy.NodePublishVolume)
	})
	test(t, "a turn covers undo and retries", func(r *rig) {
		r.use(r.builtin("retry", ""), r.builtin("rollback", ""))
		r.script(cue{code: codes.Unavailable, takes: time.Second})
		first, second := r.begin(stage(), codes.OK), r.begin(publish(), codes.OK)
		first()
		second()
		r.wantSent(policy.NodeStageVolume, policy.NodeUnstageVolume, policy.NodeStageVolume, policy.NodePublishVolume)
	})
	test(t, "a detach under an alias waits for that node's attach", func(r *rig) {
		r.use(r.builtin("nodeid", `{"aliases":[{"from":"old","to":"new"}]}`))
		r.script(cue{takes: time.Second})
		defer r.begin(attach("new"), codes.OK)()
		defer r.begin(detach("old"), codes.OK)()
		r.wantSent(policy.ControllerPublishVolume)
	})
	test(t, "an unpublish does not wait for a hung probe", func(r *rig) {
		r.use(r.builtin("mountcheck", ""))
		r.put(staging, mounted())
		r.health = policy.Health_HUNG
		began := time.Now()
		defer r.begin(publish(), codes.FailedPrecondition)()
		if r.call(unpublish(), codes.OK); time.Since(began) != 0 {
			r.Errorf("it waited %v", time.Since(began))
		}
	})
	test(t, "an identity call cannot be queued", func(r *rig) {
		r.use(r.deciding(policy.Probe, chain.Before, &policy.Decision{Schedule: &policy.Schedule{Queues: []*policy.Queue{{Concurrency: 1}}}}))
		r.script(cue{takes: time.Second})
		defer r.begin(&csi.ProbeRequest{}, codes.OK)()
		defer r.begin(&csi.ProbeRequest{}, codes.OK)()
		r.wantSent(policy.Probe, policy.Probe)
	})
}

func TestOutlivingTheCaller(t *testing.T) {
	test(t, "a repeat joins the running call", func(r *rig) {
		r.use(r.builtin("deadline", ""))
		r.script(cue{takes: 150 * time.Second})
		defer r.begin(stage(), codes.OK)() // its caller has long gone by then
		r.call(stage(), codes.DeadlineExceeded)
		r.call(stage(), codes.DeadlineExceeded)
		r.call(stage(), codes.OK)
		r.wantSent(policy.NodeStageVolume)
	})
	test(t, "the opposite call cancels it and goes next", func(r *rig) {
		r.use(r.builtin("deadline", ""))
		r.script(cue{takes: forever})
		defer r.begin(stage(), codes.Aborted)()
		waiter := r.begin(publish(), codes.OK)
		r.call(unstage(), codes.OK)
		waiter()
		r.wantSent(policy.NodeStageVolume, policy.NodeUnstageVolume, policy.NodePublishVolume)
	})
	test(t, "it ends at the timeout", func(r *rig) {
		r.use(r.builtin("deadline", `{"timeout":"5m"}`))
		r.script(cue{takes: forever})
		began := time.Now()
		if r.call(stage(), codes.DeadlineExceeded); time.Since(began) != 5*time.Minute {
			r.Errorf("it ended after %v", time.Since(began))
		}
	})
	test(t, "a short timeout never cuts a caller that still waits", func(r *rig) {
		r.use(r.builtin("deadline", `{"timeout":"1s"}`))
		r.script(cue{takes: 30 * time.Second})
		r.call(stage(), codes.OK)
	})
}

func TestQueues(t *testing.T) {
	test(t, "the cap holds and a slot is kept for teardown", func(r *rig) {
		r.use(r.builtin("limits", `{"concurrency":2}`))
		r.script(cue{takes: time.Second})
		defer r.begin(publishAt("/a"), codes.OK)()
		defer r.begin(publishAt("/b"), codes.OK)()
		r.call(unpublish(), codes.OK)
		synctest.Wait()
		r.wantSent(policy.NodePublishVolume, policy.NodeUnpublishVolume)
		if depth := r.core.QueueDepth(); depth != 1 {
			r.Errorf("queue depth %d, want 1", depth)
		}
	})
	for settings, want := range map[string]time.Duration{
		`{"perSecond":0.5}`: 2 * time.Second, `{"cooldown":{"codes":["Internal"],"for":"7s"}}`: 7 * time.Second,
	} {
		test(t, settings, func(r *rig) {
			r.use(r.builtin("limits", settings))
			r.script(cue{code: codes.Internal})
			began := time.Now()
			r.call(attach("a"), codes.Internal)
			if r.call(attach("b"), codes.OK); time.Since(began) != want {
				r.Errorf("the second call went after %v, want %v", time.Since(began), want)
			}
		})
	}
}

func TestRetryLimits(t *testing.T) {
	failing := func(r *rig, delayMs int64) {
		r.use(r.deciding(policy.ControllerPublishVolume, chain.AfterFailure, &policy.Decision{Retry: &policy.Retry{DelayMs: delayMs}}))
		cues := make([]cue, 2000)
		for i := range cues {
			cues[i].code = codes.Unavailable
		}
		r.script(cues...)
	}
	for _, c := range []struct {
		name         string
		delayMs      int64
		calls, wants int
	}{
		{"the budget starts at ten", 0, 1, 11},
		{"and gains one for ten calls", 0, 101, 101 + 10 + 10},
		{"attempts are capped", 1000, 1, 32},
		{"none starts after the deadline", 25_000, 1, 3},
	} {
		test(t, c.name, func(r *rig) {
			failing(r, c.delayMs)
			for i := range c.calls {
				r.call(attach(fmt.Sprint(i)), codes.Unavailable)
			}
			if got := len(r.takeSent()); got != c.wants {
				r.Errorf("the driver got %d calls, want %d", got, c.wants)
			}
		})
	}
	test(t, "a bypass stops a retry that is waiting", func(r *rig) {
		failing(r, 1000)
		wait := r.begin(attach("a"), codes.Unavailable)
		r.bypassed.Store("custom", true)
		wait()
		r.wantSent(policy.ControllerPublishVolume)
	})
}

func TestG2ARepeatJoinsNoCallThatItsOppositeHasFollowed(t *testing.T) {
	test(t, "while that call's success is being stored", func(r *rig) {
		r.use(r.builtin("deadline", ""))
		r.script(cue{meanwhile: func() { r.disk.takes.Store(int64(500 * time.Millisecond)) }})
		first := r.begin(publish(), codes.OK)
		opposite, repeat := r.begin(unpublish(), codes.OK), r.begin(publish(), codes.OK)
		first()
		opposite()
		repeat()
		r.wantSent(published, unpublished, published)
	})
}
