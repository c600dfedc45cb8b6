//go:build long

package differential

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

const (
	attach    = "ControllerPublishVolume"
	stage     = "NodeStageVolume"
	publish   = "NodePublishVolume"
	unpublish = "NodeUnpublishVolume"
	unstage   = "NodeUnstageVolume"

	healthy = "healthy"
)

// fault is what goes wrong in a life.
type fault struct {
	name string
	// alsoOn are the uses that meet it beside the driver's main one.
	alsoOn []use
	// drawnOnly faults are played only in random mixes.
	drawnOnly bool
	// needs, if set, says whether it can happen to a driver.
	needs func(habit.Set) bool
	// wholeNode faults would disturb other lives.
	wholeNode bool
	// timed faults last for a time, so the number of calls that they fail depends on the machine's speed.
	timed          bool
	outlastsCaller bool

	// cues are set before the attach, and meanwhile runs beside the first pod's start.
	cues      []cue.Cue
	meanwhile func(context.Context, *life) error
	// later happens once the first pod has tried to start. Then laterCues are set, for a republish to meet.
	later     func(context.Context, *life) error
	laterCues []cue.Cue
}

func (f fault) canMeet(habits habit.Set, u use) bool {
	// A loop device lasts only as long as the driver that attached it, and a block stage seldom mounts.
	if u.block() && (f.wholeNode || f.needs != nil) {
		return false
	}
	return f.needs == nil || f.needs(habits)
}

// and adds a fault to one that has only cues.
func (f fault) and(other fault) fault {
	other.name, other.cues = f.name+", and "+other.name, slices.Concat(f.cues, other.cues)
	return other
}

func once(fault cue.Fault, code codes.Code, methods ...string) (cues []cue.Cue) {
	for _, method := range methods {
		cues = append(cues, cue.Cue{Fault: fault, Method: method, Code: cue.Code(code), Times: 1})
	}
	return cues
}

// passingFaults strike a few times, and are over.
func passingFaults() []fault {
	everyCall := []string{attach, stage, publish, unpublish, unstage, "ControllerUnpublishVolume"}
	const slowly = 3 * shortDeadline
	return []fault{
		{name: healthy, alsoOn: []use{writer, reader, ext4Writer, blockWriter, blockReader}},
		{name: "each call is busy once", cues: once(cue.Fail, codes.Unavailable, everyCall...)},
		{name: "each call fails once", cues: once(cue.Fail, codes.Internal, everyCall...)},
		{name: "each call fails once after its work", cues: once(cue.FailAfter, codes.Unknown, everyCall...)},
		{
			name: "stage and publish fail once after the mount", alsoOn: []use{reader, blockWriter},
			cues: once(cue.FailAfterMount, codes.Internal, stage, publish),
		},
		{
			name: "stage and publish outlast their caller", timed: true, outlastsCaller: true,
			cues: []cue.Cue{{Fault: cue.Hang, Method: stage, Times: 1, For: slowly}, {Fault: cue.Hang, Method: publish, Times: 1, For: slowly}},
		},
		{name: "the mount fails once", cues: once(cue.FailMount, codes.Internal, publish), drawnOnly: true},
		{
			name: "a publish fails once after the mount, and teardowns three times", drawnOnly: true,
			cues: append(once(cue.FailAfterMount, codes.Internal, publish), cue.Cue{Fault: cue.Fail, Method: unpublish, Times: 3}, cue.Cue{Fault: cue.Fail, Method: unstage, Times: 3}),
		},
		{name: "the stage mounts nothing once", needs: habit.Set.MountsStage, cues: once(cue.SkipWork, codes.OK, stage)},
		{name: "the stage is lost under a running pod", needs: habit.Set.MountsStage, later: loseStage},
		{name: "kubelet restarts and its repeat fails", later: restartKubelet, laterCues: once(cue.Fail, codes.Internal, publish)},
		{name: "every mount is lost and the pod restarts", later: loseMounts},
		{name: "the driver's pod is replaced", wholeNode: true, later: func(ctx context.Context, l *life) error { return l.replacePod(ctx) }},
		{
			name: "the driver dies in the middle of a publish", wholeNode: true, timed: true, meanwhile: killDriverInPublish,
			cues: []cue.Cue{{Fault: cue.FailAfterMount, Method: publish, Times: 1, For: time.Hour}},
		},
	}
}

// wording is how a lasting fault's errors read.
type wording struct {
	code codes.Code
	text string
}

func (d dice) wording() wording {
	return wording{
		pick(d, codes.Internal, codes.Internal, codes.Unknown, codes.FailedPrecondition, codes.NotFound, codes.DeadlineExceeded, codes.Unavailable),
		pick(d, "exit status 1", "exit status 1, request {n}", "permission denied"),
	}
}

// laterStepMayAlwaysFail leaves out a tmpfs, which then stays held and has its own test, and a driver that does not wait for its mount.
func laterStepMayAlwaysFail(habits habit.Set) bool {
	return (habits.UsesShare() || habits.Has(habit.PlainDirectory)) && !habits.Has(habit.LateMount)
}

// lastingFaults strike at every call that gets as far as they lie.
func lastingFaults(w wording) []fault {
	always := func(name string, kind cue.Fault, method string, needs func(habit.Set) bool) fault {
		return fault{
			name: fmt.Sprintf("%s (%s: %s)", name, w.code, w.text), needs: needs, drawnOnly: method != "",
			cues: []cue.Cue{{Fault: kind, Method: method, Code: cue.Code(w.code), Message: w.text}},
		}
	}
	laterStep := func(h habit.Habit) func(habit.Set) bool {
		return func(habits habit.Set) bool { return habits.Has(h) && laterStepMayAlwaysFail(habits) }
	}
	return []fault{
		always("the chmod always fails", cue.FailChmod, "", laterStep(habit.ChmodAfterMount)),
		always("the resize always fails", cue.FailResize, "", laterStep(habit.ResizeAfterMount)),
		always("the publish always fails after the mount", cue.FailAfterMount, publish, laterStepMayAlwaysFail),
		always("the stage always fails after the mount", cue.FailAfterMount, stage, func(habits habit.Set) bool {
			return habits.MountsStage() && laterStepMayAlwaysFail(habits)
		}),
		always("the mount always fails", cue.FailMount, publish, nil),
		always("the stage never mounts", cue.SkipWork, stage, habit.Set.MountsStage),
		always("every error of a publish has one code", cue.WrongCode, publish, nil).and(
			fault{name: "it fails once after the mount", drawnOnly: true, cues: once(cue.FailAfterMount, codes.Internal, publish)}),
	}
}

// faults returns those that every driver meets, and the errors that this one is known to give.
func faults(ownErrors []cue.Cue) []fault {
	all := slices.DeleteFunc(slices.Concat(passingFaults(), lastingFaults(wording{codes.Internal, "exit status 1"})), func(f fault) bool { return f.drawnOnly })
	for i, c := range ownErrors {
		all = append(all, fault{
			name: fmt.Sprintf("its own error %d, in %s", i+1, c.Method), cues: []cue.Cue{c},
			needs: func(habits habit.Set) bool {
				return (c.Method != stage || !habits.Has(habit.NoStage)) && (c.Method != attach || !habits.Has(habit.NoAttach))
			},
		})
	}
	return all
}

func restartKubelet(_ context.Context, l *life) error {
	l.kubelet.Restart()
	return nil
}

func loseStage(_ context.Context, l *life) error {
	path := l.kubelet.Staging(l.volume)
	if l.habits.Has(habit.StageInSubdirectory) {
		path = filepath.Join(path, l.volume.ID)
	}
	return mounts.Unmount(path)
}

// loseMounts is a reboot, as far as one volume can tell.
func loseMounts(ctx context.Context, l *life) error {
	l.first.stop()
	if err := errors.Join(mounts.Unmount(l.kubelet.Target(l.first.Pod)), loseStage(ctx, l)); err != nil {
		return err
	}
	l.kubelet.Reboot()
	l.start(ctx, firstGoesOn, l.first)
	return nil
}

func killDriverInPublish(ctx context.Context, l *life) error {
	target := l.kubelet.Target(l.first.Pod)
	err := harness.Wait(ctx, "the publish", func() (bool, error) {
		if l.habits.Has(habit.PlainDirectory, habit.Symlink) {
			_, err := os.Lstat(target)
			return err == nil, nil
		}
		return mounts.At(target)
	})
	return errors.Join(err, l.restartDriver(ctx))
}
