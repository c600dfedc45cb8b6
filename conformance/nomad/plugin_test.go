//go:build nomad

package nomad

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

const (
	publish   = "NodePublishVolume"
	unpublish = "NodeUnpublishVolume"
)

// How an app's start can end. The task itself prints the first two.
const (
	filled = "filled"
	empty  = "empty"
	failed = "the allocation failed"
)

const jobFile = "../../deploy/nomad/csiward.nomad.hcl"

// runPlugin runs the fault driver as a controller and as a node plugin, alone or with the job file that users get.
// The controller keeps the job's own config, which observes. The node's is a file.
func (a *agent) runPlugin(brokered bool) {
	a.t.Helper()
	a.must(os.WriteFile(a.Backend.Content(), []byte("v1"), 0o600))
	a.configure("policies: [{profile: auto}]")
	a.runPart("controller", brokered)
	if brokered {
		a.runPart("node", true, "-var=config_file="+a.Path("node.yaml"))
	} else {
		a.runPart("node", false)
	}
	a.waitForPlugin()
}

// runPart runs one job of the plugin. A later flag replaces an earlier one.
func (a *agent) runPart(part string, brokered bool, flags ...string) {
	a.t.Helper()
	file, args := "testdata/direct.nomad.hcl", []string{
		"job", "run", "-detach", "-var=plugin_id=fault", "-var=plugin_type=" + part, "-var=data_dir=" + a.dataDir(), "-var=driver=" + program("faultdriver"),
		fmt.Sprintf(`-var=driver_args=["--endpoint=$${CSI_ENDPOINT}", "--backend", %q, "--control", %q]`, a.Backend.Dir(), a.Path("control", part+".sock")),
	}
	if brokered {
		file, args = jobFile, append(args, "-var=csiward="+program("csiward"), "-var=state_dir="+a.StateDir())
	}
	a.run("", "nomad", slices.Concat(args, flags, []string{file})...)
}

// configure replaces the config of the node's broker.
func (a *agent) configure(config string) {
	a.t.Helper()
	a.must(os.WriteFile(a.Path("next.yaml"), []byte(config+"\n"), 0o600))
	a.must(os.Rename(a.Path("next.yaml"), a.Path("node.yaml")))
}

func (a *agent) waitForPlugin() {
	a.t.Helper()
	a.wait("a healthy plugin", func() bool {
		var plugin struct{ ControllersHealthy, NodesHealthy int }
		return a.get("plugin/csi/fault", &plugin) && plugin.ControllersHealthy == 1 && plugin.NodesHealthy == 1
	})
}

func (a *agent) cue(cues ...cue.Cue) {
	a.t.Helper()
	a.must(a.DriverOf("node").Cue(a.t.Context(), cues...))
}

// csiward runs a command in the broker's task, as the docs do.
func (a *agent) csiward(part string, args ...string) string {
	a.t.Helper()
	exec := []string{"alloc", "exec", "-i=false", "-task=csiward", a.allocationOf("csiward-" + part + "-fault").ID, program("csiward")}
	return a.run("", "nomad", append(exec, args...)...)
}

// waitForLine waits until a broker has logged a line with both texts.
func (a *agent) waitForLine(message, detail string) {
	a.t.Helper()
	a.wait(message, func() bool {
		return slices.ContainsFunc(strings.Split(a.taskLogs("csiward"), "\n"), func(line string) bool {
			return strings.Contains(line, message) && strings.Contains(line, detail)
		})
	})
}

// onClient runs a command for the node's broker with no help from the agent.
func (a *agent) onClient(args ...string) string {
	a.t.Helper()
	return a.run("", program("csiward"), append(args, "--state-dir", filepath.Join(a.StateDir(), "node-fault"))...)
}

// app is a job with one task, and a volume of the same name.
type app struct {
	*agent
	name, volumeID string
}

func (a *agent) runApp(name string) app {
	a.t.Helper()
	file := func(path string) string {
		text, err := os.ReadFile(path)
		a.must(err)
		return strings.ReplaceAll(string(text), "NAME", name)
	}
	a.run(file("testdata/volume.hcl"), "nomad", "volume", "create", "-")
	var volume struct{ ExternalID string }
	a.wait("the volume", func() bool { return a.get("volume/csi/"+name, &volume) })
	a.run(file("testdata/app.nomad.hcl"), "nomad", "job", "run", "-detach", "-")
	return app{a, name, volume.ExternalID}
}

type allocation struct {
	ID, ClientStatus string
	TaskStates       map[string]struct {
		State    string
		Restarts int
	}
}

func (a *agent) allocationOf(job string) allocation {
	a.t.Helper()
	var all []allocation
	a.wait("the allocation of "+job, func() bool { return a.get("job/"+job+"/allocations", &all) && len(all) > 0 })
	if len(all) > 1 {
		a.t.Fatalf("the allocation of %s was replaced: %+v", job, all)
	}
	return all[0]
}

func (p app) allocation() allocation { return p.allocationOf(p.name) }

// expect waits until the task has looked at its volume, or the allocation has failed.
func (p app) expect(want string) {
	p.t.Helper()
	var got string
	p.wait(p.name+" to start or fail", func() bool {
		alloc := p.allocation()
		if alloc.ClientStatus == "failed" {
			got = failed
			return true
		}
		text, _ := os.ReadFile(filepath.Join(p.dataDir(), "alloc", alloc.ID, "alloc/logs/app.stdout.0")) // it appears with the task
		line, whole := strings.CutSuffix(string(text), "\n")
		got = line
		return whole
	})
	if got != want {
		p.t.Fatalf("%s: got %q, want %q", p.name, got, want)
	}
}

func (p app) calls() calllog.Calls {
	p.t.Helper()
	calls, err := p.Calls()
	p.must(err)
	return calls.ForVolume(p.volumeID)
}

// mounted reports whether the target of the volume's first publish is mounted.
func (p app) mounted() bool {
	p.t.Helper()
	calls := p.calls().To(publish)
	if len(calls) == 0 {
		return false
	}
	mounted, err := mounts.At(calls[0].Path)
	p.must(err)
	return mounted
}

func (p app) waitForCallsToEnd() {
	p.t.Helper()
	p.wait("the driver's calls to end", func() bool { return len(p.calls().Where(calllog.Call.Running)) == 0 })
}
