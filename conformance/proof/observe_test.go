//go:build long

package proof

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// play is one run of a script on which a policy would act. Scripts drop their calls' errors, which are in the history.
type play struct {
	*node
	hasPolicy, enforcing bool
	attacher             *caller.Attacher
	pod                  caller.Pod
	// replies holds what the script read from replies.
	replies []string
}

type script struct {
	policy, settings, action string
	run                      func(*play)
}

func scripts() []script {
	once := func(fault cue.Fault, method string, code codes.Code) cue.Cue {
		return cue.Cue{Fault: fault, Method: method, Code: cue.Code(code), Times: 1}
	}
	mountUnder := func(c cue.Cue) func(*play) {
		return func(p *play) { p.cue(c); p.mount() }
	}
	return []script{
		{"retry", "{backoff: 1ms}", "retry", mountUnder(once(cue.Fail, stage, codes.Unavailable))},
		{"rollback", "{}", "undo", mountUnder(once(cue.FailAfterMount, publish, codes.Internal))},
		{"errors", "{rules: [{codes: [Internal], to: Unavailable}]}", "replace-error", mountUnder(once(cue.Fail, stage, codes.Internal))},
		{"readonly", "{}", "edit", func(p *play) { p.pod.Volume.Mode = caller.ReadOnlyMany; p.mount() }},
		{"republish", "{minInterval: 1h}", "answer", func(p *play) { p.mount(); p.mount() }},
		{"nodeid", `{aliases: [{from: "^zone/(.+)$", to: "$1"}]}`, "retry", func(p *play) { _ = p.attacher.Attach(p.ctx, p.pod.Volume, "zone/"+nodeID) }},
		{"attachments", "{}", "edit-reply", (*play).reconcile},
		{"attachlimit", "{max: 5}", "edit-reply", (*play).askForLimit},
		{"deadline", "{}", "schedule", (*play).leaveASlowStage},
		{"limits", "{perNode: 1}", "schedule", (*play).attachTwoAtOnce},
		{"mountcheck", "{}", "fail", (*play).publishWithoutTheStage},
		{"health", "{every: 1s}", "answer", (*play).loseAMount},
		{"hold", "{codes: [Internal], after: 1}", "reject", func(p *play) { mountUnder(once(cue.Fail, stage, codes.Internal))(p); p.mount() }},
		{"diskcheck", "{deviceKey: device}", "schedule", (*play).stageAMissingDevice},
		{"confirm", "{}", "fail", func(p *play) { p.pod.Volume.Block = true; p.mount(); _ = p.expand(p.pod, 1<<30) }},
		{"lists", "{pageSize: 1Ki}", "schedule", (*play).listSnapshots},
	}
}

func (p *play) mount() { _ = p.kubelet.Mount(p.ctx, p.pod) }

func (p *play) reconcile() {
	p.must(p.attacher.Attach(p.ctx, p.pod.Volume, nodeID))
	p.must(p.attacher.Reconcile(p.ctx))
}

func (p *play) askForLimit() {
	info, err := csi.NewNodeClient(p.conn).NodeGetInfo(p.ctx, &csi.NodeGetInfoRequest{})
	p.must(err)
	p.replies = append(p.replies, fmt.Sprint("limit ", info.GetMaxVolumesPerNode()))
}

func (p *play) leaveASlowStage() {
	p.cue(cue.Cue{Fault: cue.Slow, Method: stage})
	ctx, leave := context.WithCancel(p.ctx)
	defer leave()
	result := begin(func() error { return p.kubelet.Mount(ctx, p.pod) })
	p.wait("the stage to arrive", func() bool { return len(p.received().To(stage)) > 0 })
	leave()
	_ = result()
	if p.enforcing {
		p.cue()
	}
	p.wait("the stage to end", func() bool { return len(p.received().Where(calllog.Call.Running)) == 0 })
}

func (p *play) attachTwoAtOnce() {
	other := p.volume("other", caller.Volume{})
	p.cue(cue.Cue{Fault: cue.Slow, Method: attach})
	first := begin(func() error { return p.attacher.Attach(p.ctx, p.pod.Volume, nodeID) })
	p.wait("the first attach", func() bool { return len(p.received().To(attach)) == 1 })
	second := begin(func() error { return p.attacher.Attach(p.ctx, other, nodeID) })
	p.wait("the second attach", func() bool {
		running, err := p.broker.Running(p.ctx)
		p.must(err)
		return len(p.received().To(attach)) == 2 || p.enforcing && len(running) == 2
	})
	p.cue()
	p.must(first())
	p.must(second())
}

func (p *play) publishWithoutTheStage() {
	p.mount()
	p.must(unix.Unmount(p.kubelet.Target(p.pod), unix.MNT_DETACH))
	p.must(unix.Unmount(p.kubelet.Staging(p.pod.Volume), unix.MNT_DETACH))
	p.cue(cue.Cue{Fault: cue.BindUnchecked})
	p.pod.Name = "second"
	p.mount()
}

// loseAMount waits for the watch, where there is one, and then asks for the volume's health.
func (p *play) loseAMount() {
	p.mount()
	p.must(mounts.Unmount(p.kubelet.Target(p.pod)))
	if p.hasPolicy {
		p.awaitLogged("mount is gone", 1)
	}
	_, _ = csi.NewNodeClient(p.conn).NodeGetVolumeHealth(p.ctx, &csi.NodeGetVolumeHealthRequest{VolumeId: p.pod.Volume.ID, VolumePublishPath: p.kubelet.Target(p.pod)})
}

// stageAMissingDevice names a device that a tmpfs volume does not need.
func (p *play) stageAMissingDevice() {
	p.pod.Volume.Device = "/dev/disk/by-id/never"
	ctx, leave := context.WithCancel(p.ctx)
	defer leave()
	result := begin(func() error { return p.kubelet.Mount(ctx, p.pod) })
	if p.enforcing {
		p.wait("the stage to wait", func() bool { return p.queued() > 0 })
		leave()
	}
	_ = result()
}

func (p *play) listSnapshots() {
	controller := csi.NewControllerClient(p.conn)
	for i := range 30 {
		_, err := controller.CreateSnapshot(p.ctx, &csi.CreateSnapshotRequest{Name: fmt.Sprint("nightly-", i), SourceVolumeId: p.pod.Volume.ID})
		p.must(err)
	}
	page, err := controller.ListSnapshots(p.ctx, &csi.ListSnapshotsRequest{})
	p.must(err)
	p.replies = append(p.replies, fmt.Sprint(len(page.GetEntries()), " snapshots"))
}

// transcript is all that the driver received, down to a digest of each request, and all that the callers heard.
func (p *play) transcript() []string {
	calls, err := p.Calls()
	p.must(err)
	lines := append([]string{fmt.Sprint("at most ", p.received().Peak(), " changes at once")}, p.replies...)
	// The broker asks its own first questions side by side, and then the script begins.
	first := slices.IndexFunc(calls, func(c calllog.Call) bool { return c.Method == create })
	slices.SortFunc(calls[:first], func(a, b calllog.Call) int { return strings.Compare(a.Method, b.Method) })
	for _, c := range calls {
		lines = append(lines, fmt.Sprintf("driver: %s %s %s", c.Method, c.Digest, codes.Code(c.Code)))
	}
	for _, e := range p.history.since(0) {
		lines = append(lines, fmt.Sprintf("caller: %s %s %s", e.Method, codes.Code(e.Code), e.Message))
	}
	return lines
}

// perform plays the script in dir, so that the requests of all its plays hold the same paths.
func (s script) perform(t *testing.T, dir, mode string) (transcript []string) {
	t.Run(mode, func(t *testing.T) {
		p := &play{node: newNodeAt(t, dir), hasPolicy: mode != "absent", enforcing: mode == "enforce"}
		p.startDriver(harness.DriverSpec{Flags: []string{cannotList + ",GET_VOLUME_HEALTH", "--max-volumes", "8"}})
		// Decisions that only schedule a call are logged from -v 2 on.
		spec := harness.BrokerSpec{Metrics: true, Flags: []string{"-v", "2"}}
		if mode != "absent" {
			spec.Policies = []string{fmt.Sprintf("{use: %s, mode: %s, settings: %s}", s.policy, mode, s.settings)}
		}
		p.startBroker(spec)
		p.connect()
		var err error
		p.attacher, err = caller.NewAttacher(p.ctx, p.conn)
		p.must(err)
		p.pod = caller.Pod{Name: "first", Volume: p.volume("data", caller.Volume{})}
		s.run(p)
		transcript = p.transcript()
		if mode != "observe" {
			return
		}
		if !hasLine(p.broker.Output(), "in observe mode; not carried out", "policy="+s.policy, "action="+s.action, "reason=") {
			t.Errorf("no line of the log says that it would %s", s.action)
		}
		if !hasLine(p.metrics(), "csiward_decisions_total{", `mode="observe"`, `policy="`+s.policy+`"`, `action="`+s.action+`"`) {
			t.Errorf("no metric counts that it would %s", s.action)
		}
	})
	return transcript
}

func TestObserveChangesNothing(t *testing.T) {
	t.Parallel()
	if len(scripts()) != len(allBuiltins()) {
		t.Error("a built-in has no script")
	}
	for _, s := range scripts() {
		t.Run(s.policy, func(t *testing.T) {
			t.Parallel()
			dir := suite.Dir(t)
			absent := s.perform(t, dir, "absent")
			if diff := cmp.Diff(absent, s.perform(t, dir, "observe")); diff != "" {
				t.Errorf("observe made a difference (-absent +observe):\n%s", diff)
			}
			if slices.Equal(absent, s.perform(t, dir, "enforce")) {
				t.Errorf("enforce made no difference either, so the script shows nothing: %q", absent)
			}
		})
	}
}
