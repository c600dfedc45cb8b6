package simulation

import (
	"context"
	"fmt"
	"strings"
	"syscall"

	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// place is what is at a path.
type place struct {
	// made is set if a target exists, or if a staging directory holds files.
	made, mounted bool
	// bound is set for a publish that rests on the stage's mount.
	bound           bool
	readonly, stale bool
	// by is the RPC that made the mount, and so tells it from any other. Its id and device may be an earlier mount's.
	by             rpcID
	id             int
	fsType, device string
}

const nodeDisk = "8:0"

// mount returns a new mount for a stage or a publish. The caller holds the lock.
func (w *world) mount(job *work, readonly bool) place {
	r := job.request
	path, under := r.key().Location, w.places[r.staging]
	v := w.volumeAt(path)
	w.mounts++
	p := place{made: w.places[path].made || r.is(publish), mounted: true, bound: r.is(publish) && under.mounted, readonly: readonly, by: job.id}
	p.id = w.freeNumber(func(other place, n int) bool { return other.id == n })
	switch {
	case p.bound && !v.layered:
		p.fsType, p.device, p.stale = under.fsType, under.device, under.stale && under.fsType == "fuse"
	case r.is(publish) && !p.bound && !v.unstaged && !v.block:
		p.fsType, p.device = "ext4", nodeDisk // A bind of the bare staging directory.
	case v.memory:
		p.fsType, p.device = "tmpfs", w.freeDevice()
	case v.fuse || p.bound:
		p.fsType, p.device = "fuse", w.freeDevice()
	default:
		p.fsType, p.device = "ext4", "8:1"
	}
	return p
}

func (w *world) freeDevice() string {
	device := func(minor int) string { return fmt.Sprint("0:", minor) }
	return device(w.freeNumber(func(other place, n int) bool { return other.device == device(n) }))
}

// freeNumber gives the lowest one that no mount has, as the kernel does.
func (w *world) freeNumber(has func(place, int) bool) int {
	if w.busy {
		return w.mounts
	}
	for n := 1; ; n++ {
		taken := false
		for _, p := range w.places {
			taken = taken || has(p, n)
		}
		if !taken {
			return n
		}
	}
}

// set changes a path. The caller holds the lock.
func (w *world) set(path string, p place, by rpcID) {
	if w.places[path] != p {
		w.places[path] = p
		w.record(changed{path, p, by})
	}
}

// unmountAll takes the volume's mounts away. The caller holds the lock.
func (w *world) unmountAll(v volume) {
	for _, path := range []string{v.staging(), v.target(0), v.target(1)} {
		w.set(path, place{made: w.places[path].made}, 0)
	}
}

func (w *world) volumeAt(path string) volume {
	for _, v := range w.volumes {
		if strings.HasSuffix(path, "/"+v.id) {
			return v
		}
	}
	return volume{private: true}
}

// table is the model mount table.
type table struct{ *world }

func (t table) Look(path string) mounts.PathState {
	t.mu.Lock()
	defer t.mu.Unlock()
	v, p := t.volumeAt(path), t.places[path]
	if v.private {
		return mounts.PathState{Why: "it is on no shared mount"}
	}
	seen := mounts.PathState{Evidence: true, ParentDevice: nodeDisk, Mounted: p.mounted}
	switch isStage := path == v.staging(); {
	case p.mounted:
		options := []string{"rw"}
		if p.readonly {
			options = []string{"ro"}
		}
		seen.Top = &mounts.Mount{ID: p.id, Point: path, FsType: p.fsType, Device: p.device, Options: options, SuperOptions: []string{"rw"}}
	case isStage != p.made:
		seen.Content = mounts.Empty
	case !isStage:
		seen.Content = mounts.Absent
	}
	return seen
}

func (t table) BoundElsewhere(p mounts.PathState) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.Top == nil {
		return p.Mounted
	}
	v := t.volumeAt(p.Top.Point)
	if v.layered {
		return false
	}
	for pod := range pods {
		if target := v.target(pod); target != p.Top.Point && t.places[target].bound {
			return true
		}
	}
	return t.places[p.Top.Point].bound
}

func (t table) PodOf(target string) mounts.Pod {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.volumeAt(target)
	seen := mounts.Pod{Inline: v.inline, Unreadable: v.unlisted && !v.nomad}
	if p := t.pods[target]; p != nil && p.container != 0 && !v.unlisted {
		seen.Containers = fmt.Sprint(p.container)
	}
	return seen
}

// StageUsed finds no raw block target, since those lie outside the pods' directories.
func (t table) StageUsed(stagingPath, _ string) bool {
	v := t.volumeAt(stagingPath)
	for n := range pods {
		if pod := t.PodOf(v.target(n)); !v.block && t.Look(v.target(n)).Mounted && (pod.Containers != "" || pod.Unreadable) {
			return true
		}
	}
	return false
}

func (t table) Probe(_ context.Context, p mounts.PathState, _ mounts.Ask) mounts.Answer {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case p.Top == nil:
		return mounts.Answer{Health: policy.Health_NOT_PROBED}
	case t.places[p.Top.Point].stale:
		return mounts.Answer{Health: policy.Health_STALE, Errno: syscall.ENOTCONN}
	}
	return mounts.Answer{Health: policy.Health_HEALTHY}
}

func (table) StopProbes(string) bool { return false }
func (table) Refresh()               {}
