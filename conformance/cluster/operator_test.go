//go:build cluster

package cluster

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// firstSteps returns the commands that docs/operating.md opens with.
func (t *trial) firstSteps() []string {
	page, err := os.ReadFile("../../docs/operating.md")
	t.must(err)
	_, block, _ := strings.Cut(string(page), "```sh\n")
	block, _, _ = strings.Cut(block, "```")
	var steps []string
	for line := range strings.Lines(block) {
		command, _, _ := strings.Cut(line, "#")
		steps = append(steps, command)
	}
	return steps
}

func (t *trial) expectWords(text string, words ...string) {
	t.Helper()
	for _, word := range words {
		t.expect(strings.Contains(text, word), "%q is missing from:\n%s", word, text)
	}
}

// The driver ignores readonly. Alone it starts a pod that can write, and nothing says so.
func TestAnInterventionIsAnEventAndCanBeTracedWithKubectl(t *testing.T) {
	const config = "{kubernetes: {events: true, volumes: true}, policies: [{name: no-writes, use: readonly, settings: {force: true}}]}"
	bothWays(t, "events", spec{Controller: true, nodeConfig: config}, func(t *trial) {
		t.cue(`[{fault: ignoreReadonly}]`)
		uid := t.create(app{Name: "web", Claim: "data"}).Metadata.UID
		fromBroker := func(e event) bool { return e.InvolvedObject.Name == "web" && e.ReportingComponent == "csiward" }
		if !t.broker {
			t.awaitRunning("web")
			t.must(t.write("web", "scribble"))
			t.expect(!t.hasEvent(fromBroker), "there is an event from no broker")
			return
		}
		t.await("the pod has an event from the broker", func() bool { return t.hasEvent(fromBroker) })
		t.awaitWarning("web", "FailedMount", "no-writes")
		t.expectWords(t.kubectl("describe", "pod", "web"), "csiward", "no-writes")

		volumeID, node := t.calls(publish)[0].VolumeID, t.nodePod().Metadata.Name
		inBroker := func(command string) string {
			command = strings.NewReplacer("POD-UID", uid, "ID", volumeID).Replace(command)
			return t.kubectl(append([]string{"exec", node, "-c", "csiward", "--"}, strings.Fields(command)...)...)
		}
		pv := t.kubectl("get", "pvc", "data", "-o", "jsonpath={.spec.volumeName}")
		t.expectWords(inBroker("csiward explain "+pv), volumeID, publish)
		steps := t.firstSteps()
		t.expect(len(steps) == 3, "the page opens with %q, not with status, explain and bypass", steps)
		t.expectWords(inBroker(steps[0]), t.Driver(), "no-writes", "enforce")
		t.expectWords(inBroker(steps[1]), volumeID, publish, "no-writes")
		t.expect(!t.pod("web").ready(), "the pod started against the policy")
		inBroker(steps[2])
		t.awaitRunning("web")
	})
}

func TestTheSPIFFEDriverRunsWithAModuleFromTheConfigMap(t *testing.T) {
	config := "policies: [{profile: spiffe}, {wasm: " + clusterFile("tenant.wasm") + ", timeout: 30s, settings: {allow: tenant}}]"
	bothWays(t, "spiffe", spec{SPIFFE: true, nodeConfig: config}, func(t *trial) {
		t.create(app{Name: "stranger", Account: "stranger"})
		t.start(app{Name: "tenant"})
		t.expect(t.read("tenant") == "v1", "the tenant does not see the agent's directory")
		if t.broker {
			t.awaitWarning("stranger", "FailedMount", "the account stranger is not a tenant")
			t.expect(!t.mounted(t.pod("stranger").Metadata.UID), "the stranger has the volume")
		} else {
			t.awaitRunning("stranger")
			t.expect(t.read("stranger") == "v1", "the stranger does not see the agent's directory")
		}
		t.removeCleanly("tenant")
		t.removeCleanly("stranger")
	})
}

// The guide's steps: the default observes, and enforceOn then reaches a node that it names.
func TestObserveThenEnforceOnANode(t *testing.T) {
	t.Parallel()
	trial := newTrial(t, "observe", true, spec{})
	for _, step := range []struct{ pod, config, modes, want string }{
		{"default", "", "observe", ""},
		{"elsewhere", `policies: [{profile: auto, enforceOn: {nodes: ["canary-*"]}}, {use: retry, mode: off}]`, "observe off", ""},
		{"here", `policies: [{profile: auto, enforceOn: {nodes: ["canary-*", node]}}]`, "enforce observe", "v1"},
	} {
		trial.Spec.nodeConfig = step.config
		trial.install()
		trial.awaitDriver()
		trial.awaitModes(trial.nodePod(), step.modes)
		trial.cue(`[{fault: failAfterMount, method: NodePublishVolume, times: 1}, {fault: trustMount}]`)
		trial.start(app{Name: step.pod})
		got := trial.read(step.pod)
		trial.expect(got == step.want, "%s started with %q, want %q", step.pod, got, step.want)
	}
}

type status struct {
	Drivers []struct {
		Registered bool
		Policies   []struct{ Mode string }
	}
	Running []struct{ Method, State string }
}

// status is empty while the broker cannot answer, as when it is compiling its modules.
func (t *trial) status(broker pod) (s status) {
	t.Helper()
	out, err := try("", "kubectl", "-n", t.Name, "exec", broker.Metadata.Name, "-c", "csiward", "--", "csiward", "status", "-o", "json")
	if err == nil {
		err = json.Unmarshal([]byte(out.stdout), &s)
	}
	if err != nil {
		t.Logf("%s: no status yet: %v", t.Name, err)
	}
	return s
}

// awaitModes waits for a changed ConfigMap, which kubelet passes on when it syncs the pod.
// Want has each mode that some policy has, once and sorted.
func (t *trial) awaitModes(broker pod, want string) {
	t.Helper()
	t.await("the policies have the modes "+want, func() bool {
		var modes []string
		for _, driver := range t.status(broker).Drivers {
			for _, policy := range driver.Policies {
				modes = append(modes, policy.Mode)
			}
		}
		slices.Sort(modes)
		if strings.Join(slices.Compact(modes), " ") == want {
			return true
		}
		t.resync(broker.Metadata.Name)
		time.Sleep(time.Second)
		return false
	})
}
