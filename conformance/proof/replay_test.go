//go:build long

package proof

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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

func TestCallsAfterARebootReplay(t *testing.T) {
	t.Parallel()
	policies := []string{
		"rollback", `{name: seen, rules: [{methods: [NodeStageVolume, NodePublishVolume], when: facts.stage.left_mount, report: staged}]}`,
		`{name: matched, match: {volumeContext: {fill: "true"}}, rules: [{methods: [NodeUnpublishVolume, NodeUnstageVolume], report: mine}]}`,
	}
	for _, habits := range []string{"noStage,trustMount", "durable"} {
		for name, then := range map[string]func(*node, caller.Pod){
			"a publish fails": func(n *node, pod caller.Pod) {
				n.kubelet.Reboot()
				n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, Times: 1})
				n.expectRefused(pod, "failAfterMount")
				n.must(n.mount(pod))
			},
			"the pod is deleted": func(n *node, pod caller.Pod) { n.must(n.kubelet.Delete(n.ctx, pod)) },
		} {
			t.Run(habits+"/"+name, func(t *testing.T) {
				t.Parallel()
				n := newNode(t)
				n.startDriver(withHabits(habits))
				n.startBroker(enforcing(policies...))
				n.connect()
				pod := n.newPod("web", caller.Volume{Context: map[string]string{"fill": "true"}})
				n.expectWorks(pod)
				n.must(unix.Unmount(n.kubelet.Target(pod), 0))
				if habits == "durable" {
					n.must(unix.Unmount(n.kubelet.Staging(pod.Volume), 0))
				}
				n.restartBroker(n.afterReboot(enforcing(policies...)))
				then(n, pod)
				n.expectReplay(pod.Volume.ID)
			})
		}
	}
}

func TestCallsAroundDeathsOfTheDriverReplay(t *testing.T) {
	t.Parallel()
	const counts = `{name: counts, rules: [{methods: [NodePublishVolume], when: 'facts.deaths.exists(d, d.recovered)', report: died}]}`
	for name, policies := range map[string][]string{
		"hold":    {"hold", counts},
		"observe": {"{use: hold, mode: observe}", "{use: retry, mode: observe}", counts},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.startDriver(harness.DriverSpec{})
			n.startBroker(enforcing(policies...))
			n.connect()
			first, second := n.newPod("first", caller.Volume{}), caller.Pod{Name: "second", Volume: n.volume("second", caller.Volume{})}
			for _, pods := range [][]caller.Pod{{first, second}, {second}, {first}} {
				n.cue(cue.Cue{Fault: cue.Slow, Method: stage})
				want := len(n.received().To(stage)) + len(pods)
				var mounts []func() error
				for _, pod := range pods {
					mounts = append(mounts, begin(func() error { return n.kubelet.Mount(n.ctx, pod) }))
				}
				n.wait("the stages", func() bool { return len(n.received().To(stage)) == want })
				n.driver.Kill()
				for _, mount := range mounts {
					n.expectUnavailable(mount())
				}
				n.startDriver(harness.DriverSpec{})
			}
			for _, pod := range []caller.Pod{first, second} {
				n.must(n.kubelet.Mount(n.ctx, pod))
				n.expectReplay(pod.Volume.ID)
			}
		})
	}
}

func TestADeleteWhosePVWasUnknownReplays(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "away", http.StatusServiceUnavailable) }))
	t.Cleanup(api.Close)
	n := newNode(t)
	kubeconfig := "{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}"
	n.must(os.WriteFile(n.Path("kubeconfig"), fmt.Appendf(nil, kubeconfig, api.URL), 0o600))
	n.startDriver(harness.DriverSpec{})
	n.startBroker(harness.BrokerSpec{Wrapper: []string{"env", "KUBECONFIG=" + n.Path("kubeconfig")}, Settings: []string{"kubernetes: {volumes: true}"}, Policies: []string{
		`{name: keep, rules: [{methods: [DeleteVolume], when: 'request.volume_id != "vol-scratch" && "keep" in facts.persistent_volume.labels', reject: {code: Aborted}}]}`,
	}})
	n.connect()
	deletes := func(id string, want codes.Code) {
		t.Helper()
		ctx, cancel := context.WithTimeout(n.ctx, 4*time.Second)
		defer cancel()
		if _, err := csi.NewControllerClient(n.conn).DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id}); status.Code(err) != want {
			t.Errorf("the delete of %s ends with %v, want %v", id, err, want)
		}
		n.expectReplay(id)
	}
	data := n.volume("data", caller.Volume{}).ID
	deletes(n.volume("scratch", caller.Volume{}).ID, codes.OK)
	deletes(data, codes.Unavailable)
	n.command("bypass", "on")
	deletes(data, codes.Unavailable)
	n.command("bypass", "on", "--policy", "keep")
	deletes(data, codes.OK)
}
