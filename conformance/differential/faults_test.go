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
	attach  = "ControllerPublishVolume"
	stage   = "NodeStageVolume"
	publish = "NodePublishVolume"

	healthy = "healthy"
)

// fault is what goes wrong in a life.
type fault struct {
	name string
	// alsoOn are the uses that meet it beside the driver's main one.
	alsoOn []use
	// needs, if set, says whether it can happen to a driver.
	needs func(habit.Set) bool
	// wholeNode faults would disturb other lives.
	wholeNode      bool
	outlastsCaller bool

	// cues are set before the attach, and meanwhile runs beside the first pod's start.
	cues      []cue.Cue
	meanwhile func(context.Context, *life) error
	// later happens once the first pod has had its turn. Then laterCues are set, for a republish to meet.
	later     func(context.Context, *life) error
	laterCues []cue.Cue
}

func (f fault) applies(habits habit.Set, u use) bool {
	// A loop device lasts only as long as the driver that attached it, and a block stage seldom mounts.
	if u.block() && (f.wholeNode || f.needs != nil) {
		return false
	}
	return (u == usesOf(habits)[0] || slices.Contains(f.alsoOn, u)) && (f.needs == nil || f.needs(habits))
}

func once(fault cue.Fault, code codes.Code, methods ...string) (cues []cue.Cue) {
	for _, method := range methods {
		cues = append(cues, cue.Cue{Fault: fault, Method: method, Code: cue.Code(code), Times: 1})
	}
	return cues
}

func faults(ownErrors []cue.Cue) []fault {
	everyCall := []string{attach, stage, publish, "NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"}
	const slowly = 3 * shortDeadline
	all := []fault{
		{name: healthy, alsoOn: []use{writer, reader, ext4Writer, blockWriter, blockReader}},
		{name: "each call is busy once", cues: once(cue.Fail, codes.Unavailable, everyCall...)},
		{name: "each call fails once", cues: once(cue.Fail, codes.Internal, everyCall...)},
		{name: "each call fails once after its work", cues: once(cue.FailAfter, codes.Unknown, everyCall...)},
		{
			name: "stage and publish fail once after the mount", alsoOn: []use{reader, blockWriter},
			cues: once(cue.FailAfterMount, codes.Internal, stage, publish),
		},
		{
			name: "stage and publish outlast their caller", outlastsCaller: true,
			cues: []cue.Cue{{Fault: cue.Hang, Method: stage, Times: 1, For: slowly}, {Fault: cue.Hang, Method: publish, Times: 1, For: slowly}},
		},
		{
			name: "the resize always fails", cues: []cue.Cue{{Fault: cue.FailResize}},
			needs: func(habits habit.Set) bool { return habits.Has(habit.ResizeAfterMount) },
		},
		{name: "the stage mounts nothing once", needs: habit.Set.MountsStage, cues: once(cue.SkipWork, codes.OK, stage)},
		{name: "the stage is lost under a running pod", needs: habit.Set.MountsStage, later: loseStage},
		{name: "kubelet restarts and its repeat fails", later: restartKubelet, laterCues: once(cue.Fail, codes.Internal, publish)},
		{name: "every mount is lost and the pod restarts", later: loseMounts},
		{name: "the driver's pod is replaced", wholeNode: true, later: func(ctx context.Context, l *life) error { return l.replacePod(ctx) }},
		{
			name: "the driver dies in the middle of a publish", wholeNode: true, meanwhile: killDriverInPublish,
			cues: []cue.Cue{{Fault: cue.FailAfterMount, Method: publish, Times: 1, For: time.Hour}},
		},
	}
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
	l.kubelet.Restart()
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
