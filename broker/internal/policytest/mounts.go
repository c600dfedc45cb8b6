package policytest

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/watch"
	"github.com/csiward/csiward/plugins/policy"
)

const fuseDevice = "0:50"

// mountTable is a scripted mount table. A path that was never set is absent.
type mountTable struct {
	places map[string]mounts.PathState
	stated map[*mounts.Mount]cases.PathState
	// late is a mount that has not appeared yet.
	late *lateMount
}

type lateMount struct {
	path string
	cases.PathState
}

// catchUp makes the late mount appear, unless its directory has been removed.
func (t *mountTable) catchUp() {
	if late := t.late; late != nil && t.Look(late.path).Content != mounts.Absent {
		late.After = 0
		t.set(late.path, late.PathState)
	}
	t.late = nil
}

func newMountTable() *mountTable {
	return &mountTable{places: map[string]mounts.PathState{}, stated: map[*mounts.Mount]cases.PathState{}}
}

func (t *mountTable) set(path string, p cases.PathState) {
	if path == "" {
		return
	}
	path = filepath.Clean(path)
	place := mounts.PathState{Evidence: true, ParentDevice: cases.NodeDevice}
	if p.After > 0 {
		t.late, p = &lateMount{path, p}, cases.PathState{State: cases.Empty}
	}
	if p.State == cases.Dead {
		p.FsType, p.Device = cmp.Or(p.FsType, "fuse"), cmp.Or(p.Device, fuseDevice)
	}
	switch p.State {
	case cases.DeviceNode:
		place.Content = mounts.DeviceNode
	case cases.Unseen:
		place = mounts.PathState{Why: "no shared or slave mount covers it"}
	case cases.Absent:
		place.Content = mounts.Absent
	case cases.Empty:
		place.Content = mounts.Empty
	case cases.Filled:
		place.Content = mounts.Filled
	default:
		place.Mounted, place.Top = true, &mounts.Mount{
			Point: cmp.Or(p.MountPoint, path), FsType: cmp.Or(p.FsType, "ext4"), Device: cmp.Or(p.Device, cases.VolumeDevice),
			Options: withAccess(p.Options), SuperOptions: withAccess(p.SuperOptions),
		}
		t.stated[place.Top] = p
	}
	t.places[path] = place
}

// withAccess adds the rw that the kernel shows for a mount that is not ro.
func withAccess(options []string) []string {
	if slices.Contains(options, "ro") || slices.Contains(options, "rw") {
		return options
	}
	return append([]string{"rw"}, options...)
}

func (t *mountTable) Look(path string) mounts.PathState {
	if place, known := t.places[filepath.Clean(path)]; known {
		return place
	}
	return mounts.PathState{Evidence: true, ParentDevice: cases.NodeDevice, Content: mounts.Absent}
}

func (t *mountTable) Probe(_ context.Context, p mounts.PathState, ask mounts.Ask) mounts.Answer {
	if ask.Limit == 0 {
		return mounts.Answer{}
	}
	usage := prober.Usage{Bytes: 1000, FreeBytes: 400, AvailableBytes: 300, Inodes: 100, FreeInodes: 90}
	return map[cases.State]mounts.Answer{
		cases.Mounted: {Health: policy.Health_HEALTHY, Found: prober.Found{Usage: usage}},
		cases.Hung:    {Health: policy.Health_HUNG},
		cases.Stale:   {Health: policy.Health_STALE, Errno: syscall.EIO}, cases.Dead: {Health: policy.Health_STALE, Errno: syscall.ENOTCONN},
	}[t.stated[p.Top].State]
}

// BoundElsewhere is as stated. A case's live publishes are all on record.
func (t *mountTable) BoundElsewhere(p mounts.PathState) bool { return t.stated[p.Top].MountedElsewhere }

// bindOf returns what a bind of the staging path gives, if the stage is stale or has lost its mount.
func (t *mountTable) bindOf(staging string, hadMount bool) (bind cases.PathState, broken bool) {
	stage := t.Look(staging)
	if bind = t.stated[stage.Top]; bind.State == cases.Stale || bind.State == cases.Dead {
		bind.MountPoint = ""
		return bind, true
	}
	return cases.PathState{State: cases.Mounted, Device: cases.NodeDevice}, hadMount && stage.Evidence && stage.Content == mounts.Empty
}

func (*mountTable) PodOf(string) mounts.Pod { return mounts.Pod{} }

func (*mountTable) StageUsed(_, _ string) bool { return false }

func (*mountTable) StopProbes(string) bool { return false }

func (*mountTable) Refresh() {}

// statedDisks shows the disk of the case's current call. Every device is ready.
type statedDisks struct{ *caseRun }

// At withholds what a real look would: any disk at a path that shows none, and what only a probe finds.
func (s statedDisks) At(_ context.Context, _, _ string, at mounts.PathState, probe bool) (*policy.Disk, bool) {
	disk := cmp.Or(s.driver.disk, s.Facts.Disk).CloneVT()
	if disk == nil || !at.Mounted && at.Content != mounts.DeviceNode {
		return nil, true
	}
	if !probe {
		disk.FilesystemBytes, disk.FilesystemId = 0, ""
	}
	return disk, true
}

func (statedDisks) Ready(string) bool { return true }

// watch gives the target each of the case's later states, and lets the real watch look at it.
// An eviction shows as a decision, and is not carried out.
func (s *caseRun) watch(ctx context.Context) {
	if len(s.Watch) == 0 {
		return
	}
	target := s.Decoded().Request.TargetPath
	watcher := watch.New(watch.Config{Core: s.core, Kubelet: noKubelet{}, Observer: s})
	watcher.Round(ctx)
	for _, state := range s.Watch {
		s.mountTable.set(target, *state)
		s.transcript.add("the watch looks, and the target is %s", state.State)
		watcher.Round(ctx)
	}
}

// noKubelet has no mounts but those that a case publishes.
type noKubelet struct{}

func (noKubelet) Targets() []mounts.Target { return nil }

func (noKubelet) VolumeData(mounts.Target) (mounts.VolumeData, error) {
	return mounts.VolumeData{}, nil
}
