//go:build nomad

package nomad

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/cue"
)

// TestNomad runs the cases in turn on one agent for each side, since an agent is slow to start.
func TestNomad(t *testing.T) {
	for i, side := range []string{"direct", "brokered"} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			brokered := side == "brokered"
			a := newAgent(t, 4646+10*i)
			a.runPlugin(brokered)
			for _, c := range []struct {
				name string
				test func(a *agent, brokered bool)
				only string
			}{
				{"a volume's whole life", wholeLife, ""},
				{"a passing error", passingError, ""},
				{"a publish that mounts and fails", halfFinishedPublish, ""},
				{"metrics", metricsAreFound, "brokered"},
				{"a new config and a killed broker", driverOutlastsTheBroker, "brokered"},
				{"a half-finished publish across a restart", publishAcrossRestart, ""},
				{"a publish that fails while the agent is down", publishFailsWhileAgentIsDown, ""},
				{"a task that starts on a half-made mount", taskOnHalfMadeMount, ""},
				{"a wrong data_dir", wrongDataDir, "brokered"},
				{"the broker is added under a running task", brokerIsAdded, "direct"},
			} {
				if c.only != "" && c.only != side {
					continue
				}
				passed := t.Run(c.name, func(t *testing.T) {
					a.t = t
					c.test(a, brokered)
				})
				if a.t = t; !passed {
					return
				}
			}
		})
	}
}

func either(brokered bool, without, with string) string {
	if brokered {
		return with
	}
	return without
}

func wholeLife(a *agent, brokered bool) {
	p := a.runApp("life")
	p.expect(filled)
	if brokered {
		for part, method := range map[string]string{"node": publish, "controller": "ControllerPublishVolume"} {
			a.csiward(part, "doctor") // a finding would fail it
			if story := a.csiward(part, "explain", p.volumeID); !strings.Contains(story, method) {
				a.t.Errorf("the %s's broker has not seen %s:\n%s", part, method, story)
			}
		}
		if story := a.csiward("node", "explain", p.allocation().ID); !strings.Contains(story, p.volumeID) {
			a.t.Errorf("the allocation's ID does not find its volume:\n%s", story)
		}
	}
	a.run("", "nomad", "job", "stop", "-detach", p.name)
	a.wait("the claim's release", func() bool {
		var volume struct{ ReadAllocs, WriteAllocs map[string]*struct{} }
		return len(p.calls().To("ControllerUnpublishVolume")) > 0 &&
			a.get("volume/csi/"+p.name, &volume) && len(volume.ReadAllocs)+len(volume.WriteAllocs) == 0
	})
	a.run("", "nomad", "volume", "delete", p.name)

	var methods []string
	for _, call := range p.calls() {
		methods = append(methods, call.Method)
	}
	rest := methods
	for _, want := range []string{
		"ControllerPublishVolume", "NodeStageVolume", publish, unpublish, "NodeUnstageVolume", "ControllerUnpublishVolume", "DeleteVolume",
	} {
		at := slices.Index(rest, want)
		if at < 0 {
			a.t.Fatalf("%s is not in its place in %v", want, methods)
		}
		rest = rest[at+1:]
	}
	state, err := a.Backend.Read()
	a.must(err)
	if len(state.Volumes)+len(state.Mounts) > 0 || p.mounted() {
		a.t.Errorf("something is left: %+v", state)
	}
}

// Nomad never repeats a mount, so one error fails the allocation.
func passingError(a *agent, brokered bool) {
	a.cue(cue.Cue{Fault: cue.Fail, Method: publish, Code: cue.Code(codes.Unavailable), Times: 1})
	a.runApp("passing").expect(either(brokered, failed, filled))
}

// While the agent waits for the answer no task can have started, so the mount is undone and made again.
func halfFinishedPublish(a *agent, brokered bool) {
	a.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, Code: cue.Code(codes.Unavailable), Times: 1}, cue.Cue{Fault: cue.TrustMount, Method: publish})
	a.runApp("undone").expect(either(brokered, failed, filled))
}

// Prometheus finds the brokers through the same API.
func metricsAreFound(a *agent, _ bool) {
	var services []struct {
		Address string
		Port    int
	}
	a.wait("the services", func() bool { return a.get("service/csiward", &services) && len(services) == 2 })
	var metrics []byte
	for _, s := range services {
		text, err := a.fetch(fmt.Sprintf("http://%s:%d/metrics", s.Address, s.Port))
		a.must(err)
		metrics = append(metrics, text...)
	}
	for _, want := range []string{`mode="enforce",policy="nomad-deadline"`, `mode="observe",policy="retry"`} {
		if !bytes.Contains(metrics, []byte(want)) {
			a.t.Errorf("no broker shows %s", want)
		}
	}
}

// Nomad's default would end the allocation, and so the driver, at the broker's third exit.
func driverOutlastsTheBroker(a *agent, _ bool) {
	const job, kills = "csiward-node-fault", 3
	var nodes []struct{ Name string }
	a.wait("the client's name", func() bool { return a.get("nodes", &nodes) })
	a.configure(fmt.Sprintf("policies: [{profile: auto, enforceOn: {nodes: [%q]}}, {name: added, use: limits, mode: observe, settings: {concurrency: 8}}]", nodes[0].Name))
	a.wait("the reload", func() bool { return strings.Contains(a.csiward("node", "status"), "added") })
	for restarts := 1; restarts <= kills; restarts++ {
		a.run("", "nomad", "alloc", "signal", "-s=SIGKILL", "-task=csiward", a.allocationOf(job).ID)
		a.wait("the broker's restart", func() bool {
			task := a.allocationOf(job).TaskStates["csiward"]
			return task.Restarts == restarts && task.State == "running"
		})
	}
	a.waitForPlugin()
	a.cue(cue.Cue{Fault: cue.Fail, Method: publish, Code: cue.Code(codes.Unavailable), Times: 1})
	a.runApp("later").expect(filled)
	if driver := a.allocationOf(job).TaskStates["driver"]; driver.State != "running" || driver.Restarts > 0 {
		a.t.Errorf("the driver was disturbed: %+v", driver)
	}
}

// killInPublish kills the agent when the driver has mounted the volume, and has not yet filled it.
// The fault blocks the publish until the cues are replaced.
func killInPublish(a *agent, name string, fault cue.Fault) app {
	a.cue(cue.Cue{Fault: fault, Method: publish, For: time.Hour})
	p := a.runApp(name)
	a.wait("the mount", p.mounted)
	a.kill()
	return p
}

// The agent's death cancels the publish, and the next agent takes its mount for finished. The broker lets it finish.
func publishAcrossRestart(a *agent, brokered bool) {
	p := killInPublish(a, "restart", cue.SlowAfterMount)
	if brokered {
		if status := a.onClient("status"); !strings.Contains(status, "at-driver") {
			a.t.Fatalf("the publish has not outlived the agent:\n%s", status)
		}
		a.cue()
	}
	p.waitForCallsToEnd()
	a.start()
	p.expect(either(brokered, empty, filled))
	if calls := p.calls().To(publish); len(calls) != 1 {
		a.t.Errorf("want one publish, got %v", calls)
	}
	a.waitForPlugin()
}

// No task can have started, so the broker undoes the mount, and the next agent makes it anew.
func publishFailsWhileAgentIsDown(a *agent, brokered bool) {
	p := killInPublish(a, "down", cue.FailAfterMount)
	a.cue()
	p.waitForCallsToEnd()
	if brokered {
		a.wait("the undo", func() bool { return !p.mounted() })
	}
	a.start()
	p.expect(either(brokered, empty, filled))
	a.waitForPlugin()
}

// The publish fails after the task has started. An undo would take the mount from under the task.
func taskOnHalfMadeMount(a *agent, brokered bool) {
	p := killInPublish(a, "half", cue.FailAfterMount)
	a.start()
	p.expect(empty)
	a.cue()
	p.waitForCallsToEnd()
	if brokered {
		a.waitForLine("Nomad task may have started", p.allocation().ID)
		a.wait("the operation's end", func() bool { return strings.Contains(a.onClient("status"), "Running calls: 0") })
	}
	if undos := p.calls().To(unpublish); len(undos) > 0 || !p.mounted() {
		a.t.Errorf("the task has lost its mount: %v", undos)
	}
}

// With a wrong data_dir the driver would mount where Nomad does not look, so Nomad must not reach it.
func wrongDataDir(a *agent, _ bool) {
	a.runPart("monolith", true, "-var=plugin_id=lost", "-var=data_dir="+a.Path("x"))
	id := a.allocationOf("csiward-monolith-lost").ID
	a.waitForLine("instance serving", "listen="+a.Path("x", "client/csi/plugins", id))
	if files, err := os.ReadDir(filepath.Join(a.dataDir(), "client/csi/plugins", id)); err != nil || len(files) > 0 {
		a.t.Errorf("where Nomad looks for the socket: %v, %v", files, err)
	}
}

// The config has two lines, and what Nomad would otherwise take for a template.
func brokerIsAdded(a *agent, _ bool) {
	const config = "policies: [{profile: auto}]\n# {{ no template"
	a.waitForPlugin()
	p := a.runApp("earlier")
	p.expect(filled)
	a.run("", "nomad", "job", "stop", "-detach", "direct-node")
	a.wait("the driver's own job to end", func() bool { return a.allocationOf("direct-node").ClientStatus == "complete" })
	a.runPart("node", true, "-var=config="+config)
	a.waitForLine("profile in force", "mode=enforce")
	a.wait("the new plugin", func() bool {
		var plugin struct {
			Nodes map[string]struct {
				AllocID string
				Healthy bool
			}
		}
		a.get("plugin/csi/fault", &plugin)
		for _, node := range plugin.Nodes {
			return node.Healthy && node.AllocID == a.allocationOf("csiward-node-fault").ID
		}
		return false
	})
	if task := p.allocation().TaskStates["app"]; task.State != "running" || task.Restarts > 0 || !p.mounted() {
		a.t.Fatalf("the task was disturbed: %+v", task)
	}
	a.run("", "nomad", "job", "stop", "-detach", p.name)
	a.wait("the teardown", func() bool { return len(p.calls().To("NodeUnstageVolume")) > 0 && !p.mounted() })
	if story := a.onClient("explain", p.volumeID); !strings.Contains(story, unpublish) {
		a.t.Errorf("the broker has not seen the teardown:\n%s", story)
	}
}
