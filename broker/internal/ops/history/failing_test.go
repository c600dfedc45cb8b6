package history

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/plugins/policy"
)

type streakLog []string

func (l *streakLog) Failed(c trace.Call, _ policy.Code, message string) {
	*l = append(*l, c.Method+" failed: "+message)
}

func (l *streakLog) Recovered(c trace.Call, failures int) {
	*l = append(*l, fmt.Sprint(c.Method, " works after ", failures))
}

func TestAFailureIsToldOnceUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told streakLog
		r := Recorder{Streaks: &told}
		for range 8 {
			r.tell(publish("a"), "first")
			r.tell(publish("b"), "the same volume")
		}
		if got := r.Failing(); len(got) != 2 || got[0].Count != 8 {
			t.Errorf("failing: %+v", got)
		}
		r.tell(publish("b"), "")
		r.tell(publish("a"), "")
		r.tell(publish("a"), "")
		r.tell(publish("a"), "again")
		time.Sleep(Lately + time.Second)
		if got := r.Failing(); got != nil {
			t.Errorf("a call that nobody repeats is still failing: %+v", got)
		}
		r.tell(publish("a"), "much later")
		want := streakLog{"NodePublishVolume failed: first", "NodePublishVolume works after 8", "NodePublishVolume failed: again", "NodePublishVolume failed: much later"}
		if diff := cmp.Diff(want, told); diff != "" {
			t.Error(diff)
		}
	})
}

func TestWhatEndsAFailure(t *testing.T) {
	of := func(method, node string) trace.Call { return trace.Call{Method: method, Volume: "vol", Node: node} }
	staged := publish("a")
	staged.StagingPath = "/stage"
	unstage := trace.Call{Method: policy.NodeUnstageVolume, Volume: "vol", StagingPath: "/stage"}
	for name, c := range map[string]struct {
		failed, then trace.Call
		ends         bool
	}{
		"its teardown":             {publish("a"), forPod(policy.NodeUnpublishVolume, "a"), true},
		"another pod's teardown":   {publish("a"), forPod(policy.NodeUnpublishVolume, "b"), false},
		"another pod's publish":    {publish("a"), publish("b"), false},
		"a read at its target":     {publish("a"), forPod(policy.NodeGetVolumeStats, "a"), false},
		"the end of its stage":     {staged, unstage, true},
		"a repeat of its stage":    {staged, stage(), false},
		"a new stage":              {unstage, stage(), true},
		"a detach from every node": {of(policy.ControllerPublishVolume, "n"), of(policy.ControllerUnpublishVolume, ""), true},
		"a detach from another":    {of(policy.ControllerPublishVolume, "n"), of(policy.ControllerUnpublishVolume, "m"), false},
		"the volume's deletion":    {of(policy.ControllerExpandVolume, ""), of(policy.DeleteVolume, ""), true},
	} {
		var r Recorder
		r.tell(c.failed, "bad")
		if r.tell(c.then, ""); (r.Failing() == nil) != c.ends {
			t.Errorf("after %s: %+v", name, r.Failing())
		}
	}
}

func TestAReadThatTheDriverLacksIsNoFailure(t *testing.T) {
	var r Recorder
	r.Begin(forPod(policy.NodeGetVolumeStats, "a")).End(policy.Code_UNIMPLEMENTED, "")
	r.Begin(forPod(policy.NodeExpandVolume, "a")).End(policy.Code_UNIMPLEMENTED, "")
	if got := r.Failing(); len(got) != 1 || got[0].Method != policy.NodeExpandVolume {
		t.Errorf("failing: %+v", got)
	}
}

func TestCreatedIDsSnapshotsAndAllocationsAreFound(t *testing.T) {
	const allocation = "5f1c09aa-77d2-4c1e-9d55-0b6e3c2a8f10"
	var r Recorder
	create := func(c trace.Call, id string) {
		r.tell(c, "not yet")
		o, s := r.Begin(c), attempt(c, "")
		s.CreatedID = id
		o.Step(s)
		o.End(policy.Code_OK, "")
	}
	create(trace.Call{Method: policy.CreateVolume, Volume: "claim"}, "vol")
	create(trace.Call{Method: policy.CreateSnapshot, Volume: "vol", Snapshot: "monday"}, "snap-a")
	create(trace.Call{Method: policy.CreateSnapshot, Volume: "other", Snapshot: "tuesday"}, "snap-b")
	create(trace.Call{Method: policy.CreateSnapshot, Volume: "other", Snapshot: "friday"}, "snap-c")
	r.tell(trace.Call{Method: policy.DeleteSnapshot, Snapshot: "snap-b"}, "in use")
	target := "/csi/per-alloc/" + allocation + "/job/rw-file-system-single-node-writer"
	r.tell(trace.Call{Method: policy.NodePublishVolume, Volume: "job", Target: target}, "")
	r.tell(trace.Call{Method: policy.NodePublishVolume, Volume: "job", Target: "/csi/per-alloc/77777777/job/rw"}, "")

	created, published := []string{"1 CreateVolume  not yet", "1 CreateVolume"}, []string{"1 NodePublishVolume " + target}
	for query, want := range map[string][]string{
		"claim":    created,
		"vol":      append(created, "1 CreateSnapshot monday not yet", "1 CreateSnapshot monday"),
		"snap-b":   {"1 CreateSnapshot tuesday not yet", "1 CreateSnapshot tuesday", "1 DeleteSnapshot snap-b in use"},
		allocation: published, allocation[:8]: published, allocation[:7]: nil,
	} {
		if diff := cmp.Diff(want, outline(r.Explain(query))); diff != "" {
			t.Errorf("%q: %s", query, diff)
		}
	}
	if got := r.Explain("snap-b")[0]; got.SnapshotOf != "other" || got.FirstError.Method != policy.CreateSnapshot {
		t.Errorf("the snapshot is %+v", got)
	}
}
