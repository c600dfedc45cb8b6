//go:build long

package proof

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// replay runs `csiward policy test`, which needs no broker.
func (n *node) replay(configFile, cases string) (output string, passed bool) {
	n.t.Helper()
	file := n.Path("cases.yaml")
	n.must(os.WriteFile(file, []byte(cases), 0o600))
	text, err := n.Offline(n.ctx, "policy", "test", configFile, file).CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		n.must(err)
	}
	return string(text), err == nil
}

func TestANodesCallsReplayAndAChangedConfigShowsItsDifference(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(harness.DriverSpec{})
	n.startBroker(harness.BrokerSpec{Propagation: harness.HostToContainer, Policies: []string{
		"{use: retry, settings: {backoff: 1ms}}", "rollback", "mountcheck", "{use: republish, settings: {minInterval: 1h}}",
		`{name: flags, rules: [{methods: [NodeStageVolume], addMountFlags: [noatime]}]}`,
	}})
	n.connect()
	volume := n.volume("claim", marked(caller.Volume{}))
	if cases := n.command("explain", volume.ID, "-o", "cases"); !strings.Contains(cases, "call: CreateVolume") {
		t.Errorf("a new volume's ID does not find its create:\n%s", cases)
	}
	if _, err := n.broker.Command(n.ctx, "explain", "no-such-volume", "-o", "cases"); err == nil {
		t.Error("an unknown volume has cases")
	}
	pod := caller.Pod{Name: "pod", Volume: volume, Tokens: tokens}
	n.cue(
		cue.Cue{Fault: cue.Fail, Method: stage, Code: cue.Code(codes.Unavailable), Message: echo(stage), Times: 1},
		cue.Cue{Fault: cue.FailAfterMount, Method: publish, Message: echo(publish), Times: 1},
	)
	if n.kubelet.Mount(n.ctx, pod) == nil {
		t.Fatal("the first publish did not fail")
	}
	for range 4 {
		n.must(n.kubelet.Mount(n.ctx, pod))
	}
	n.must(n.kubelet.Delete(n.ctx, pod))
	cases := n.command("explain", volume.ID, "-o", "cases")
	n.must(n.broker.Stop(n.ctx))

	if hasMarker([]byte(cases)) || !strings.Contains(cases, "on cue: login [redacted]") {
		t.Errorf("the file holds a secret, or not the error that quoted one:\n%s", cases)
	}
	if text, passed := n.replay(n.broker.ConfigFile, cases); !passed {
		t.Fatalf("the node's own config decides otherwise:\n%s\n%s", text, cases)
	}
	changed := n.Path("changed.yaml")
	n.must(os.WriteFile(changed, []byte(`policies:
  - use: retry
  - {use: rollback, mode: observe}
  - {name: flags, rules: [{methods: [NodeStageVolume], addMountFlags: [nodev]}]}
  - {name: small, rules: [{methods: [CreateVolume], reject: {code: InvalidArgument, message: too large}}]}
`), 0o600))
	text, passed := n.replay(changed, cases)
	for _, want := range [][]string{
		{"call 1 (CreateVolume", "the caller's code"}, {"+ got", "INVALID_ARGUMENT"}, {"small decides reject", "too large"},
		{"- expected", "noatime]"}, {"+ got", "nodev]"},
		{"- expected", "[NodePublishVolume, NodeUnpublishVolume]"}, {"rollback, which only observes, decides undo"},
		{"- expected", "[republish: answer]"},
	} {
		if passed || !hasLine(text, want...) {
			t.Errorf("no line of the difference has %q:\n%s", want, text)
		}
	}
}

func TestCallsThatWereHeldBeforeARestartCountInAReplay(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.startDriver(withHabits("durable,noStage,chmodAfterMount"))
	n.startBroker(enforcing("{profile: auto}"))
	n.connect()
	n.cue(cue.Cue{Fault: cue.FailChmod})
	pod := n.newPod("web", caller.Volume{})
	n.expectRefused(pod, "chmod")
	n.expectRefused(pod, "chmod")
	n.restartBroker(enforcing("{profile: auto}"))
	n.expectRefused(pod, "chmod")
	n.expectRefused(pod, "chmod")
	n.expectWorks(pod)
	cases := n.command("explain", pod.Volume.ID, "-o", "cases")
	if text, passed := n.replay(n.broker.ConfigFile, cases); !passed || !strings.Contains(cases, "suspected: {calls: 2") {
		t.Errorf("%s\n%s", text, cases)
	}
}

// A built-in's script, on which it acts, is replayed under the config that it ran with.
func TestWhatBuiltinsDidReplays(t *testing.T) {
	t.Parallel()
	for _, s := range scripts() {
		if !slices.Contains([]string{"retry", "rollback", "errors", "readonly", "republish", "nodeid", "deadline", "limits", "mountcheck"}, s.policy) {
			continue // it acts between calls, or on those that name no volume
		}
		t.Run(s.policy, func(t *testing.T) {
			t.Parallel()
			p := &play{node: newNode(t), enforcing: true}
			p.startDriver(harness.DriverSpec{})
			p.startBroker(harness.BrokerSpec{Propagation: harness.HostToContainer, Policies: []string{"{use: " + s.policy + ", settings: " + s.settings + "}"}})
			p.connect()
			var err error
			p.attacher, err = caller.NewAttacher(p.ctx, p.conn)
			p.must(err)
			p.pod = caller.Pod{Name: "pod", Volume: p.volume("claim", caller.Volume{})}
			s.run(p)
			p.wait("the calls to end", func() bool {
				running, err := p.broker.Running(p.ctx)
				p.must(err)
				return len(running) == 0
			})
			cases := p.command("explain", p.pod.Volume.ID, "-o", "cases")
			if text, passed := p.replay(p.broker.ConfigFile, cases); !passed || !strings.Contains(cases, "{"+s.policy+": ") {
				t.Errorf("%s\n%s", text, cases)
			}
		})
	}
}
