//go:build long

package conformance_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// habitRig is a driver with one volume and one pod.
type habitRig struct {
	*testing.T
	rig     *harness.Rig
	spec    harness.DriverSpec
	driver  *harness.Driver
	kubelet *caller.Kubelet
	pod     caller.Pod
}

func (r *habitRig) mount() error   { return r.kubelet.Mount(r.Context(), r.pod) }
func (r *habitRig) target() string { return r.kubelet.Target(r.pod) }
func (r *habitRig) stage() string  { return r.kubelet.Staging(r.pod.Volume) }

func (r *habitRig) start() *habitRig {
	must(r.T, r.mount())
	return r
}

func (r *habitRig) refused(text string) bool {
	err := r.mount()
	return err != nil && strings.Contains(err.Error(), text)
}

func (r *habitRig) failOnce(fault cue.Fault, method string) bool {
	must(r.T, r.driver.AddCues(r.Context(), cue.Cue{Fault: fault, Method: method, Times: 1}))
	return r.mount() != nil
}

func (r *habitRig) mountsAt(path string) int {
	found, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	must(r.T, err)
	return len(found)
}

func (r *habitRig) restartDriver() *habitRig {
	r.driver.Kill()
	r.driver, _ = startDriver(r.T, r.rig, r.spec)
	return r
}

func (r *habitRig) statfs() (fs unix.Statfs_t, err error) {
	err = unix.Statfs(r.target(), &fs)
	return fs, err
}

func (r *habitRig) answers() bool {
	_, err := r.statfs()
	return err == nil
}

func (r *habitRig) small() bool {
	fs, err := r.statfs()
	must(r.T, err)
	return fs.Blocks*uint64(fs.Bsize) < 1<<20
}

func (r *habitRig) write() error {
	return os.WriteFile(filepath.Join(r.target(), "file"), []byte("data"), 0o600)
}

func (r *habitRig) writesToShare() bool {
	must(r.T, r.write())
	text, _ := os.ReadFile(filepath.Join(r.rig.Backend.Share(r.pod.Volume.ID), "file"))
	return string(text) == "data"
}

func (r *habitRig) targetType() os.FileMode {
	info, err := os.Lstat(r.target())
	must(r.T, err)
	return info.Mode().Type()
}

// secondPodAfterLostStage reports whether another pod gets an OK, and the stage is a mount again.
func (r *habitRig) secondPodAfterLostStage() (started, restaged bool) {
	must(r.T, mounts.Unmount(r.start().stage()))
	r.pod.Name = "second"
	return r.mount() == nil, r.mountsAt(r.stage()) == 1
}

// podIn starts another pod, on a new volume of the session.
func (r habitRig) podIn(name, session string) *habitRig {
	volume, err := caller.NewProvisioner(caller.Anew{Socket: r.driver.Socket}).Create(r.Context(), name, caller.Volume{Context: map[string]string{driver.SessionKey: session}})
	must(r.T, err)
	r.pod = caller.Pod{Name: name, Volume: volume}
	return r.start()
}

// habitSigns has, for each habit, what a caller sees with it and not without it. The other habits are on both times.
//
//nolint:gocyclo // it is a table
func habitSigns() map[habit.Habit]habitSign {
	const stage, publish = "NodeStageVolume", "NodePublishVolume"
	noStage, fuse := habit.Set{habit.NoStage}, habit.Set{habit.Fuse}
	return map[habit.Habit]habitSign{
		habit.NoStage: {shows: func(r *habitRig) bool {
			_, err := os.Stat(r.start().stage())
			return err != nil && r.mountsAt(r.target()) == 1
		}},
		habit.NoAttach: {shows: func(r *habitRig) bool {
			conn, err := caller.Dial(r.driver.Socket)
			must(r.T, err)
			defer conn.Close()
			reply, err := csi.NewControllerClient(conn).ControllerGetCapabilities(r.Context(), &csi.ControllerGetCapabilitiesRequest{})
			must(r.T, err)
			return !strings.Contains(reply.String(), "PUBLISH_UNPUBLISH_VOLUME")
		}},
		habit.NoBlock: {shows: func(r *habitRig) bool {
			r.pod.Volume.Block = true
			return r.refused("raw block")
		}},
		habit.Inline: {shows: func(r *habitRig) bool { return r.refused("only inline") }},
		habit.EmptyStage: {shows: func(r *habitRig) bool {
			return r.start().mountsAt(r.stage()) == 0 && r.mountsAt(r.target()) == 1
		}},
		habit.StageInSubdirectory: {shows: func(r *habitRig) bool {
			r.pod.Volume.Block = true
			staged := r.start().mountsAt(filepath.Join(r.stage(), r.pod.Volume.ID)) == 1
			must(r.T, r.kubelet.Delete(r.Context(), r.pod))
			must(r.T, os.Remove(r.stage()))
			return staged
		}},
		habit.LateMount: {shows: func(r *habitRig) bool {
			// A starved test can miss the gap, so it tries many pods.
			for range 20 {
				if r.pod.Name += "x"; r.start().mountsAt(r.target()) == 0 {
					must(r.T, harness.Wait(r.Context(), "the mount", func() (bool, error) { return mounts.At(r.target()) }))
					return true
				}
			}
			return false
		}},
		habit.Durable: {shows: func(r *habitRig) bool {
			must(r.T, errors.Join(r.start().write(), r.kubelet.Delete(r.Context(), r.pod)))
			fs, err := r.start().statfs()
			must(r.T, err)
			_, err = os.Stat(filepath.Join(r.target(), "file"))
			return err == nil && fs.Type != unix.TMPFS_MAGIC
		}},
		habit.Fuse: {shows: func(r *habitRig) bool { return r.start().writesToShare() && !r.restartDriver().answers() }},
		habit.DaemonInPod: {others: habit.Set{habit.Fuse, habit.NoStage}, shows: func(r *habitRig) bool {
			r.start()
			answered := make(chan bool, 1)
			go func() { answered <- r.answers() }()
			select {
			case <-answered:
				return false
			case <-time.After(2 * time.Second):
			}
			must(r.T, r.driver.StartPod(r.Context(), r.target()))
			return <-answered && r.writesToShare()
		}},
		habit.PlainDirectory: {shows: func(r *habitRig) bool {
			_, err := os.Stat(filepath.Join(r.start().target(), "content"))
			return err == nil && r.mountsAt(r.target()) == 0
		}},
		habit.Symlink:  {shows: func(r *habitRig) bool { return r.start().targetType() == os.ModeSymlink && r.writesToShare() }},
		habit.HostBind: {shows: func(r *habitRig) bool { return r.start().writesToShare() && r.mountsAt(r.target()) == 1 }},
		habit.DeviceNode: {shows: func(r *habitRig) bool {
			r.pod.Volume.Block = true
			return r.start().start().targetType() == os.ModeDevice && r.mountsAt(r.target()) == 0
		}},
		habit.ReadonlyImage: {shows: func(r *habitRig) bool { return errors.Is(r.start().write(), unix.EROFS) }},
		habit.ChmodAfterMount: {others: noStage, shows: func(r *habitRig) bool {
			r.pod.Readonly = true
			return r.refused("read-only file system") && r.mount() == nil
		}},
		habit.ResizeAfterMount: {shows: func(r *habitRig) bool { return r.failOnce(cue.FailResize, stage) && r.start().small() }},
		habit.UndoFailedMount: {shows: func(r *habitRig) bool {
			return r.failOnce(cue.FailAfterMount, publish) && r.mountsAt(r.target()) == 0
		}},
		habit.Refresh: {shows: func(r *habitRig) bool {
			must(r.T, os.WriteFile(r.start().rig.Backend.Content(), []byte("new"), 0o600))
			text, _ := os.ReadFile(filepath.Join(r.start().target(), "content"))
			return string(text) == "new"
		}},
		habit.TrustMount: {shows: func(r *habitRig) bool { return r.failOnce(cue.FailAfterMount, stage) && r.start().small() }},
		habit.TrustFreshTarget: {shows: func(r *habitRig) bool {
			must(r.T, os.MkdirAll(r.target(), 0o750))
			return r.start().mountsAt(r.target()) == 0
		}},
		habit.MountAgain: {shows: func(r *habitRig) bool { return r.start().start().mountsAt(r.target()) > 1 }},
		habit.BindUnchecked: {shows: func(r *habitRig) bool {
			started, restaged := r.secondPodAfterLostStage()
			return started && !restaged
		}},
		habit.SelfRepair: {others: fuse, shows: func(r *habitRig) bool {
			r.start().restartDriver().pod.Name = "second"
			return r.mount() == nil && r.answers()
		}},
		habit.RemountMissingStage: {others: fuse, shows: func(r *habitRig) bool {
			_, restaged := r.secondPodAfterLostStage()
			r.restartDriver().pod.Name = "third"
			return restaged && r.refused("not connected")
		}},
		habit.RemountDead: {others: habit.Set{habit.Fuse, habit.NoStage}, shows: func(r *habitRig) bool {
			return r.start().restartDriver().start().answers()
		}},
		habit.DropDead: {others: habit.Set{habit.Fuse, habit.NoStage}, shows: func(r *habitRig) bool {
			return r.start().restartDriver().refused("not connected") && r.mountsAt(r.target()) == 0 && r.start().answers()
		}},
		habit.TrustCachedStat: {others: habit.Set{habit.Fuse, habit.RemountMissingStage}, shows: func(r *habitRig) bool {
			r.start().targetType() // which fills the cache
			r.restartDriver().pod.Name = "second"
			return r.mount() == nil && !r.answers()
		}},
		habit.UnmountDeadAtStart: {others: fuse, shows: func(r *habitRig) bool {
			return r.start().restartDriver().mountsAt(r.target())+r.mountsAt(r.stage()) == 0
		}},
		habit.DeleteInline: {others: habit.Set{habit.HostBind}, shows: func(r *habitRig) bool {
			outlastsItsPod := func() bool {
				must(r.T, errors.Join(r.start().write(), r.kubelet.Delete(r.Context(), r.pod)))
				_, err := os.Stat(r.rig.Backend.Share(r.pod.Volume.ID))
				return err == nil
			}
			created := outlastsItsPod()
			r.pod.Inline, r.pod.Volume.ID = true, "csi-scratch"
			return created && !outlastsItsPod()
		}},
		habit.NeedsAttach: {shows: func(r *habitRig) bool { return r.refused("does not exist") }},
		habit.RefuseUnmounted: {shows: func(r *habitRig) bool {
			must(r.T, r.start().kubelet.Delete(r.Context(), r.pod))
			must(r.T, mounts.Unmount(r.start().target()))
			return r.kubelet.Delete(r.Context(), r.pod) != nil
		}},
		habit.DropSession: {others: noStage, shows: func(r *habitRig) bool {
			leaver, neighbour, stranger := r.podIn("leaver", "a"), r.podIn("neighbour", "a"), r.podIn("stranger", "b")
			must(r.T, errors.Join(r.kubelet.Delete(r.Context(), leaver.pod), stranger.write()))
			return errors.Is(neighbour.write(), unix.EROFS)
		}},
		habit.IgnoreReadonly: {others: noStage, shows: func(r *habitRig) bool {
			r.pod.Readonly = true
			return r.start().write() == nil
		}},
		habit.AddReadonly: {shows: func(r *habitRig) bool {
			r.pod.Volume.Mode = caller.ReadOnlyMany
			return errors.Is(r.start().write(), unix.EROFS)
		}},
		habit.RequireReadonly: {others: noStage, shows: func(r *habitRig) bool {
			refused := r.refused("readonly must be true")
			r.pod.Readonly = true
			return refused && r.start().write() == nil
		}},
		habit.FlagsAsArguments: {shows: func(r *habitRig) bool {
			r.pod.Volume.MountFlags = []string{"ro"}
			refused := r.refused("mount helper")
			r.pod.Volume.MountFlags = []string{"-o allow_other"}
			return refused && r.mount() == nil
		}},
		habit.RefuseMountFlags: {shows: func(r *habitRig) bool {
			r.pod.Volume.MountFlags = []string{"noatime"}
			return r.refused("not supported")
		}},
		habit.RefuseUnknownContext: {shows: func(r *habitRig) bool {
			r.start().pod.Volume.Context = map[string]string{"owner": "me"}
			return r.refused(`"owner"`)
		}},
	}
}

type habitSign struct {
	others habit.Set
	shows  func(*habitRig) bool
}

func TestEachHabitShowsWhenItIsOnAndOnlyThen(t *testing.T) {
	for _, h := range habit.All() {
		t.Run(string(h), func(t *testing.T) {
			t.Parallel()
			sign, ok := habitSigns()[h]
			if !ok {
				t.Fatal("add it to habitSigns")
			}
			if !sign.shows(newHabitRig(t, append(habit.Set{h}, sign.others...))) {
				t.Error("it does not show")
			}
			if sign.shows(newHabitRig(t, sign.others)) {
				t.Error("it shows though it is off")
			}
		})
	}
}

func newHabitRig(t *testing.T, habits habit.Set) *habitRig {
	t.Helper()
	r := &habitRig{T: t, rig: suite.PlainRig(t, suite.Dir(t))}
	r.spec = harness.DriverSpec{Propagation: harness.Bidirectional, Flags: []string{"--habits", habits.String()}}
	started, conn := startDriver(t, r.rig, r.spec)
	volume, err := caller.NewProvisioner(conn).Create(t.Context(), "data", caller.Volume{})
	must(t, err)
	r.driver, r.kubelet, r.pod = started, caller.NewKubelet(started.Socket, r.rig.Path("kubelet")), caller.Pod{Name: "first", Volume: volume}
	return r
}

// The manual sends its reader to these comments.
func TestACommentDescribesEachHabit(t *testing.T) {
	source, err := os.ReadFile("internal/habit/habit.go")
	must(t, err)
	for _, h := range habit.All() {
		if !regexp.MustCompile(`// .+\n\t\w+ Habit = "` + string(h) + `"`).Match(source) {
			t.Errorf("habit.go does not describe %s", h)
		}
	}
}
