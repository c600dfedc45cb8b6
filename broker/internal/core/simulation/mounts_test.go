package simulation

import (
	"context"
	"strings"
	"syscall"
	"time"

	"github.com/csiward/csiward/broker/internal/core/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

// place is what is at a path.
type place struct {
	// made is set if a target exists, or if a staging directory holds files.
	made, mounted bool
	// bound is set for a publish that is a bind of the stage's mount.
	bound           bool
	readonly, stale bool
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
	seen := mounts.PathState{Evidence: true, ParentDevice: "8:0", Mounted: p.mounted}
	switch isStage := path == v.staging(); {
	case p.mounted:
		options := []string{"rw"}
		if p.readonly {
			options = []string{"ro"}
		}
		seen.Top = &mounts.Mount{Point: path, FsType: "ext4", Device: "8:1", Options: options, SuperOptions: []string{"rw"}}
		if v.fuse {
			seen.Top.FsType, seen.Top.Device = "fuse", "0:50"
		}
		if !isStage && !p.bound && !v.unstaged && !v.block {
			seen.Top.Device = seen.ParentDevice // A bind of the bare staging directory.
		}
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
	for pod := range pods {
		if target := t.volumeAt(p.Top.Point).target(pod); target != p.Top.Point && t.places[target].bound {
			return true
		}
	}
	return t.places[p.Top.Point].bound
}

func (t table) Probe(_ context.Context, p mounts.PathState, _ time.Duration) mounts.Answer {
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

func (table) StopProbes(string)          {}
func (table) PodOf(string) mounts.Pod    { return mounts.Pod{} }
func (table) StageUsed(_, _ string) bool { return false }
func (table) Refresh()                   {}
