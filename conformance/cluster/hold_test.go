//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestAVolumeThatCrashesTheDriverIsHeld(t *testing.T) {
	bothWays(t, "crash", spec{nodeConfig: "policies: [hold]"}, func(t *trial) {
		node := t.nodePod().Metadata.Name
		crashes := func() int { return t.pod(node).container("driver").RestartCount }
		// The volume's ID is known only once kubelet has sent it.
		t.cue(`[{fault: fail, method: NodePublishVolume}]`)
		t.create(app{Name: "bad"})
		t.await("the driver has had a publish", func() bool { return len(t.calls(publish)) > 0 })
		id := t.calls(publish)[0].VolumeID
		crash := "[{fault: outOfMemory, method: NodePublishVolume, volumeId: " + id + "}]"
		t.cueAtStart(crash)
		t.cue(crash)
		if !t.broker {
			t.await("the driver has crashed three times", func() bool { return crashes() >= 3 })
			return
		}
		t.awaitWarning("bad", "FailedMount", "csiward release "+id)
		t.expectWords(t.kubectl("exec", node, "-c", "csiward", "--", "csiward", "status"), "HELD: "+id, "the driver died 2 times")
		t.cueAtStart("[]")
		t.start(app{Name: "other"})
		t.expect(t.read("other") == "v1", "the other pod started without its data")
		t.cue("[]")
		t.awaitRunning("bad")
		t.expect(t.read("bad") == "v1", "the pod started at its trial without its data")
		// On a slow machine the first trial comes before the fault has gone.
		t.expect(crashes() <= 3, "the driver crashed %d times", crashes())
	})
}

func TestTheSidecarRunsWithTheNodesDevices(t *testing.T) {
	t.Parallel()
	trial := newTrial(t, "devices", true, spec{nodeConfig: "policies: [{use: diskcheck, settings: {deviceKey: device}}]"})
	trial.install()
	trial.awaitDriver()
	trial.start(app{Name: "web"})
	uid := trial.nodePod().Metadata.UID
	nodes, err := os.Stat("/dev")
	trial.must(err)
	readOnlyDev := regexp.MustCompile(` /dev ro[, ]`)
	tables, _ := filepath.Glob("/proc/[0-9]*/mountinfo") // the pattern is valid
	for _, file := range tables {
		table, _ := os.ReadFile(file) // a process may have ended
		own, err := os.Stat(filepath.Join(filepath.Dir(file), "root", "dev"))
		if err == nil && strings.Contains(string(table), uid+"/containers/csiward/") && readOnlyDev.Match(table) && os.SameFile(own, nodes) {
			return
		}
	}
	t.Error("no process of the sidecar has the node's /dev, read-only")
}
