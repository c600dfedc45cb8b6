package operation_test

import (
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

func mountOf(fsType, device string) mounts.PathState {
	p := mounted()
	p.Top.FsType, p.Top.Device = fsType, device
	return p
}

func (r *rig) leaving(code codes.Code, path string, left mounts.PathState) cue {
	return cue{code: code, idle: true, meanwhile: func() { r.put(path, left) }}
}

func TestG4ALeftoverThatAnotherCallMayHaveFinished(t *testing.T) {
	for name, c := range map[string]struct {
		then   func(r *rig)
		undone bool
	}{
		"nothing has happened":      {func(*rig) {}, true},
		"the broker has crashed":    {func(r *rig) { r.crash() }, true},
		"another mount is there":    {func(r *rig) { r.put(target, mountOf("ext4", "8:2")) }, false},
		"also past a crash":         {func(r *rig) { r.put(target, mountOf("ext4", "8:2")); r.crash() }, false},
		"the same disk, anew":       {func(r *rig) { p := mounted(); p.Top.ID = 8; r.put(target, p) }, false},
		"the pod has a container":   {func(r *rig) { r.pod.Containers = "app" }, false},
		"the pod cannot be checked": {func(r *rig) { r.pod.Unreadable = true }, false},
	} {
		test(t, name, func(r *rig) {
			r.use(r.builtin("rollback", ""))
			left := mounted()
			left.Top.ID = 7
			r.script(r.leaving(codes.Internal, target, left), cue{code: codes.Internal, idle: true})
			r.call(publish(), codes.Unavailable)
			r.wantSent(published, unpublished)
			c.then(r)
			if r.call(publish(), codes.OK); c.undone {
				r.wantSent(unpublished, published)
			} else {
				r.wantSent(published)
			}
		})
	}
	test(t, "an undo fails but clears the path, and a mount just like the first comes", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.script(cue{code: codes.Internal}, r.leaving(codes.Internal, target, holding(mounts.Absent)))
		r.call(publish(), codes.Unavailable)
		r.wantSent(published, unpublished)
		r.put(target, mounted())
		r.call(publish(), codes.OK)
		r.wantSent(published)
	})
	test(t, "a container is made while the attempt runs", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.script(cue{code: codes.Internal, meanwhile: func() { r.pod.Containers = "app" }})
		r.call(publish(), codes.Unavailable)
		r.wantSent(published)
	})
	test(t, "the containers are from before a reboot", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.pod.Containers = "app"
		r.script(cue{code: codes.Internal})
		r.call(publish(), codes.Internal)
		r.wantSent(published, unpublished)
	})
	test(t, "a pod uses the stage without a bind", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.stageUsed = true
		r.script(cue{code: codes.Unavailable})
		r.call(stage(), codes.Unavailable)
		r.wantSent(staged)
	})
}

func TestG4AnInlineVolumeThatHasServedItsPod(t *testing.T) {
	for name, c := range map[string]struct {
		pod           mounts.Pod
		fsType        string
		bound, undone bool
	}{
		"on a disk":                      {pod: mounts.Pod{Inline: true, Containers: "app"}, fsType: "ext4"},
		"in memory":                      {pod: mounts.Pod{Inline: true, Containers: "app"}, fsType: "tmpfs", undone: true},
		"in memory that is not its own":  {pod: mounts.Pod{Inline: true, Containers: "app"}, fsType: "tmpfs", bound: true},
		"one that has not":               {pod: mounts.Pod{Inline: true}, fsType: "ext4", undone: true},
		"a volume that outlives its pod": {pod: mounts.Pod{Containers: "app"}, fsType: "ext4", undone: true},
	} {
		test(t, name, func(r *rig) {
			r.use(r.builtin("rollback", ""))
			r.pod, r.bound = c.pod, c.bound
			request := publish()
			request.StagingTargetPath = ""
			r.script(r.leaving(codes.Unavailable, target, mountOf(c.fsType, "0:40")))
			if r.call(request, codes.Unavailable); c.undone {
				r.wantSent(published, unpublished)
			} else {
				r.wantSent(published)
			}
		})
	}
}

func TestG5G6ASuccessEndsWithItsMount(t *testing.T) {
	for name, c := range map[string]struct {
		now   mounts.PathState
		stays bool
	}{"the same": {mounted(), true}, "gone": {now: holding(mounts.Empty)}, "another": {now: mountOf("ext4", "8:2")}} {
		test(t, "pins, with the mount "+name, func(r *rig) {
			r.use(r.builtin("readonly", ""))
			r.call(stage(), codes.OK)
			r.use()
			r.put(staging, c.now)
			r.call(stage(), codes.OK)
			flags := r.wantSent(staged, staged)[1].(*csi.NodeStageVolumeRequest).GetVolumeCapability().GetMount().GetMountFlags()
			if slices.Contains(flags, "ro") != c.stays {
				r.Errorf("the second stage has the flags %v", flags)
			}
		})
		test(t, "an answer, with the mount "+name, func(r *rig) {
			r.call(publish(), codes.OK)
			r.takeSent()
			r.use(r.deciding(published, chain.Before, &policy.Decision{Answer: &policy.Answer{}}))
			r.put(target, c.now)
			if r.call(publish(), codes.OK); c.stays {
				r.wantSent()
			} else {
				r.wantSent(published)
			}
		})
	}
	test(t, "a call in another access mode is pinned while it is in doubt", func(r *rig) {
		writer := publish()
		writer.VolumeCapability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
		r.call(writer, codes.OK)
		r.put(target, holding(mounts.Empty))
		r.script(cue{takes: forever, idle: true})
		r.call(publish(), codes.DeadlineExceeded)
		r.use(r.deciding(published, chain.Before, &policy.Decision{Edit: &policy.Edits{Readonly: true}}))
		r.call(publish(), codes.OK)
		if r.wantSent(published, published, published)[2].(*csi.NodePublishVolumeRequest).GetReadonly() {
			r.Error("the repeat differs from the call that may still be running")
		}
	})
	test(t, "a repeat that mounts anew unseen keeps its pins", func(r *rig) {
		r.use(r.builtin("readonly", ""))
		r.call(stage(), codes.OK)
		r.use()
		r.script(r.leaving(codes.OK, staging, mounts.PathState{Why: "the look timed out"}))
		r.call(stage(), codes.OK)
		r.put(staging, mountOf("ext4", "8:2"))
		r.call(stage(), codes.OK)
		if flags := r.wantSent(staged, staged, staged)[2].(*csi.NodeStageVolumeRequest).GetVolumeCapability().GetMount().GetMountFlags(); !slices.Contains(flags, "ro") {
			r.Errorf("the third stage has the flags %v", flags)
		}
	})
	test(t, "a stage whose pod may run on its own bind stays a repeat", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.call(stage(), codes.OK)
		r.call(publish(), codes.OK)
		r.put(staging, holding(mounts.Empty))
		r.put(target, holding(mounts.Empty))
		r.script(cue{code: codes.Internal})
		r.call(stage(), codes.Unavailable)
		r.wantSent(staged, published, staged)
	})
	test(t, "a stage that nothing uses is a first one again", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.call(stage(), codes.OK)
		r.put(staging, holding(mounts.Empty))
		r.script(cue{code: codes.Internal})
		r.call(stage(), codes.Internal)
		r.wantSent(staged, staged, unstaged)
	})
}

func TestG3NoCodeKeepsAPodFromEnding(t *testing.T) {
	for name, c := range map[string]struct {
		left  mounts.PathState
		heard codes.Code
	}{"nothing is mounted": {holding(mounts.Empty), codes.NotFound}, "something is": {mounted(), codes.Unavailable}} {
		test(t, "a doubt, and a final answer to the teardown while "+name, func(r *rig) {
			r.use(r.builtin("rollback", ""))
			r.script(cue{takes: forever, idle: true}, r.leaving(codes.NotFound, staging, c.left))
			r.call(stage(), codes.DeadlineExceeded)
			r.call(unstage(), c.heard)
		})
	}
	test(t, "the driver unmounts just after its OK, and refuses the repeat", func(r *rig) {
		r.use(r.builtin("mountcheck", ""))
		r.put(target, mounted())
		r.script(cue{idle: true}, r.leaving(codes.Internal, target, holding(mounts.Empty)))
		r.call(unpublish(), codes.Unavailable)
		r.call(unpublish(), codes.OK)
	})
	test(t, "an empty target with no record", func(r *rig) {
		r.use(r.builtin("rollback", ""), r.deciding(published, chain.AfterFailure, policy.ReplaceError(policy.Code_UNAVAILABLE, "")))
		r.put(target, holding(mounts.Empty))
		request := publish()
		request.StagingTargetPath = ""
		r.script(cue{code: codes.Internal, idle: true})
		r.call(request, codes.Internal)
	})
	for own, heard := range map[codes.Code]codes.Code{codes.Internal: codes.OK, codes.Unavailable: codes.Internal} {
		test(t, "the driver cannot unstage what failed with "+own.String(), func(r *rig) {
			r.use(r.builtin("rollback", ""))
			r.script(cue{code: own, idle: true}, cue{code: codes.Internal, idle: true})
			r.call(stage(), codes.Unavailable)
			r.call(unstage(), heard)
		})
	}
}

func TestG4EveryAttemptIsUndoneOnASlowDisk(t *testing.T) {
	test(t, "three attempts", func(r *rig) {
		r.use(r.builtin("rollback", ""), r.builtin("retry", ""))
		r.disk.takes.Store(int64(320 * time.Millisecond))
		failing := cue{code: codes.Unavailable}
		r.script(failing, cue{}, failing, cue{}, failing)
		r.call(publish(), codes.Unavailable)
		r.wantSent(published, unpublished, published, unpublished, published, unpublished)
	})
}
