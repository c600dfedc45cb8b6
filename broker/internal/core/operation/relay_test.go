package operation_test

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/plugins/policy"
)

func volumeStats() *csi.NodeGetVolumeStatsRequest {
	return &csi.NodeGetVolumeStatsRequest{VolumeId: volume, VolumePath: target}
}

// recording gives the core a history and a tape. Only a decoded call gets on the tape.
func (r *rig) recording() *history.Recorder {
	recorder := new(history.Recorder)
	r.core.Observer, r.core.Tape = trace.Observers{r, recorder}, new(tape.Tape)
	return recorder
}

func (r *rig) wantDecoded(want int) {
	r.Helper()
	if calls, _ := r.core.Tape.Calls(volume); len(calls) != want {
		r.Errorf("%d calls were decoded, want %d", len(calls), want)
	}
}

// wantKinds checks the steps since the last check. The end of a call has no kind.
func (r *rig) wantKinds(want ...trace.Kind) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	var got []trace.Kind
	for _, s := range r.steps {
		got = append(got, s.Kind)
	}
	r.steps = nil
	if diff := cmp.Diff(want, got); diff != "" {
		r.Errorf("steps (-want +got):\n%s", diff)
	}
}

// hooked is a policy with one hook on stats, that always gives the same decision.
type hooked struct {
	hook     *policy.Hook
	decision *policy.Decision
}

func (h hooked) Decide(*policy.Event) *policy.Decision { return h.decision }

func (h hooked) Configure(*policy.Setup) *policy.Manifest {
	h.hook.Methods = []string{policy.NodeGetVolumeStats}
	return &policy.Manifest{Hooks: []*policy.Hook{h.hook}}
}

// preferring notes the instance that each forwarded call prefers.
type preferring struct {
	wire.Instances
	preferred wire.InstanceID
}

func (p *preferring) Forward(ctx context.Context, m *method.Method, body []byte, f wire.Forwarding) wire.Result {
	p.preferred = f.Prefer
	return p.Instances.Forward(ctx, m, body, f)
}

func TestARelayedCall(t *testing.T) {
	test(t, "is counted and not decoded while it is well", func(r *rig) {
		recorder := r.recording()
		r.use(r.builtin("retry", ""))
		r.call(volumeStats(), codes.OK)
		r.wantKinds(trace.Matched, trace.Sent, "")
		r.wantDecoded(0)
		if found := recorder.Explain(volume); found != nil {
			r.Errorf("it is in the history: %+v", found)
		}
	})
	test(t, "shows with its volume and pod while it hangs", func(r *rig) {
		recorder := r.recording()
		r.use(r.builtin("retry", ""))
		r.script(cue{takes: 30 * time.Second})
		wait := r.begin(volumeStats(), codes.OK)
		if running := recorder.Running(); len(running) != 1 || running[0].Volume != volume || running[0].PodUID != "uid" {
			r.Errorf("running: %+v", running)
		}
		wait()
		if found := recorder.Explain("uid"); len(found) != 1 || found[0].Calls[0].TookSeconds != 30 {
			r.Errorf("the history: %+v", found)
		}
	})
	test(t, "is failing until it succeeds", func(r *rig) {
		recorder := r.recording()
		r.use(r.builtin("retry", ""))
		r.script(cue{code: codes.Internal, text: "no disk"})
		r.call(volumeStats(), codes.Internal)
		if failing := recorder.Failing(); len(failing) != 1 || failing[0].Target != target || failing[0].Message != "no disk" {
			r.Errorf("failing: %+v", failing)
		}
		if r.call(volumeStats(), codes.OK); len(recorder.Failing()) != 0 {
			r.Error("the OK has not ended the failure")
		}
	})
	test(t, "raises no alarm if no policy asks about it", func(r *rig) {
		recorder := r.recording()
		r.script(cue{code: codes.Internal})
		if r.call(volumeStats(), codes.Internal); len(recorder.Failing()) != 0 {
			r.Errorf("failing: %+v", recorder.Failing())
		}
	})
	test(t, "is retried, and its first attempt counts", func(r *rig) {
		r.recording()
		r.use(r.builtin("retry", ""))
		r.script(cue{code: codes.Unavailable}, cue{code: codes.Unavailable}, cue{code: codes.Unavailable})
		r.call(volumeStats(), codes.Unavailable)
		r.wantSent(policy.NodeGetVolumeStats, policy.NodeGetVolumeStats, policy.NodeGetVolumeStats)
		r.wantKinds(trace.Matched, trace.Sent, trace.Decided, trace.Sent, trace.Decided, trace.Sent, "")
		r.wantDecoded(1)
	})
	test(t, "is not refused by a policy that came after it was sent", func(r *rig) {
		refuse := r.deciding(policy.NodeGetVolumeStats, chain.Before, &policy.Decision{Reject: &policy.Error{Code: policy.Code_UNAVAILABLE}})
		r.script(cue{code: codes.NotFound, meanwhile: func() { r.use(refuse) }})
		r.call(volumeStats(), codes.NotFound)
	})
	test(t, "is shown to no policy if it is malformed", func(r *rig) {
		r.use(r.builtin("retry", ""))
		r.script(cue{code: codes.Unavailable})
		r.call(&csi.NodeGetVolumeStatsRequest{VolumeId: volume}, codes.Unavailable)
		r.wantKinds("")
	})
	test(t, "stays with a sticky volume's instance", func(r *rig) {
		instances := &preferring{Instances: r.node}
		r.core.Instances, r.setup.Sticky = instances, true
		r.use()
		r.call(publish(), codes.OK)
		if r.call(volumeStats(), codes.OK); instances.preferred != r.Instance() {
			r.Errorf("it prefers %q", instances.preferred)
		}
	})
}

func TestAReadIsDecodedForAPolicyThatAsks(t *testing.T) {
	refusal := &policy.Error{Code: policy.Code_UNAVAILABLE}
	for name, p := range map[string]hooked{
		"before it":       {&policy.Hook{Before: true}, &policy.Decision{Reason: "no", Reject: refusal}},
		"about its reply": {&policy.Hook{AfterSuccess: true}, &policy.Decision{Reason: "no", Fail: refusal}},
	} {
		test(t, name, func(r *rig) {
			r.recording()
			r.use(r.load("custom", p, ""))
			r.call(volumeStats(), codes.Unavailable)
			r.wantDecoded(1)
		})
	}
	test(t, "with a match on its parameters", func(r *rig) {
		retry := r.builtin("retry", "")
		retry.Match.Parameters = map[string][]string{"type": {"fast"}}
		r.use(retry)
		r.call(&csi.GetCapacityRequest{Parameters: map[string]string{"type": "fast"}}, codes.OK)
		r.wantKinds(trace.Matched, trace.Sent, "")
	})
}
