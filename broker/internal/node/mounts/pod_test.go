package mounts

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func (d dir) file(name, text string) {
	d.Helper()
	d.must(os.MkdirAll(filepath.Dir(d.at(name)), 0o750))
	d.must(os.WriteFile(d.at(name), []byte(text), 0o600))
}

func TestG4EachNewContainerOfAPodShows(t *testing.T) {
	d := newDir(t)
	const volume = "pods/uid/" + targetsDir + "/data"
	d.file(volume+"/vol_data.json", `{"volumeLifecycleMode": "Ephemeral"}`)
	target, block := d.at(volume+"/mount"), d.at(csiDir+"/volumeDevices/publish/pv/uid")
	if pod := d.table.PodOf(target); pod != (Pod{Inline: true}) {
		t.Fatalf("before any container: %+v", pod)
	}
	seen := map[string]bool{"": true}
	for _, container := range []string{"app/1f", "app/2e", "sidecar/1f"} {
		d.file("pods/uid/containers/"+container, "")
		pod := d.table.PodOf(target)
		if seen[pod.Containers] || d.table.PodOf(block) != (Pod{Containers: pod.Containers}) {
			t.Errorf("after %s the pod is %+v, and by its raw block target %+v", container, pod, d.table.PodOf(block))
		}
		seen[pod.Containers] = true
	}
	d.file("pods/uid/containers/app/1f", "a termination message")
	if !seen[d.table.PodOf(target).Containers] {
		t.Error("a container that writes to its file counts as new")
	}
	d.file("pods/other/containers", "no directory")
	if pod := d.table.PodOf(d.at("pods/other/" + targetsDir + "/data/mount")); !pod.Unreadable {
		t.Errorf("containers that cannot be listed give %+v", pod)
	}
	if pod := d.table.PodOf(d.at("per-alloc/uid/data")); pod != (Pod{}) {
		t.Errorf("a path that is not kubelet's gives %+v", pod)
	}
}

func TestG4APodUsesAStageThroughALink(t *testing.T) {
	d := newDir(t)
	const volume = "pods/uid/" + targetsDir + "/data"
	stage := d.at(csiDir + "/driver/hash/globalmount")
	expect := func(when, volume string, want bool) {
		t.Helper()
		if got := d.table.StageUsed(stage, volume); got != want {
			t.Errorf("%s the stage is used: %t", when, got)
		}
	}
	expect("with no pods", "vol", false)
	d.file(volume+"/vol_data.json", `{"volumeHandle": "vol"}`)
	d.file("pods/uid/containers/app/1f", "")
	d.must(os.Mkdir(d.at(volume+"/mount"), 0o750))
	expect("with the empty target that a reboot leaves", "vol", false)
	d.must(os.Remove(d.at(volume + "/mount")))
	d.must(os.Symlink(stage, d.at(volume+"/mount")))
	expect("with a link", "vol", true)
	expect("with another volume's link", "other", false)
}

func TestOnlyAWholeTmpfsIsInMemory(t *testing.T) {
	d := newDir(t)
	d.tmpfs("whole")
	d.file("whole/part/file", "")
	d.must(os.Mkdir(d.at("part"), 0o750))
	d.must(unix.Mount(d.at("whole/part"), d.at("part"), "", unix.MS_BIND, ""))
	for name, want := range map[string]bool{"whole": true, "part": false} {
		if got := d.table.Look(d.at(name)).Top.InMemory(); got != want {
			t.Errorf("%s is in memory: %t", name, got)
		}
	}
}
