package operation_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	staged      = policy.NodeStageVolume
	unstaged    = policy.NodeUnstageVolume
	published   = policy.NodePublishVolume
	unpublished = policy.NodeUnpublishVolume
)

// A policy that always asks for an undo gets one only for a first attempt's leftover.
func TestG4Publish(t *testing.T) {
	broken := cue{code: codes.Internal}
	for name, c := range map[string]struct {
		before func(r *rig)
		inline bool
		cue    cue
		undone bool
	}{
		"an absent target":               {cue: broken, undone: true},
		"an empty target with a stage":   {before: at(holding(mounts.Empty)), cue: broken, undone: true},
		"an empty target without one":    {before: at(holding(mounts.Empty)), inline: true, cue: broken},
		"a target with files":            {before: at(holding(mounts.Filled)), cue: broken},
		"a mount that has no record":     {before: at(mounted()), cue: broken},
		"no evidence":                    {before: at(mounts.PathState{}), cue: broken},
		"nothing visible":                {cue: cue{code: codes.Internal, idle: true}},
		"an empty target left as it was": {before: at(holding(mounts.Empty)), cue: cue{code: codes.Internal, idle: true}},
		"ALREADY_EXISTS":                 {cue: cue{code: codes.AlreadyExists}},
		"ABORTED":                        {cue: cue{code: codes.Aborted}},
		"no answer from a live instance": {cue: cue{takes: forever}},
		"no answer from a dead one":      {cue: cue{dies: true}, undone: true},
		"no seesMounts":                  {before: func(r *rig) { r.setup.SeesMounts = false }, cue: broken},
		"an intent that was not written": {before: func(r *rig) { r.disk.fail(true) }, cue: broken},
		"a success whose mount has gone": {before: func(r *rig) {
			r.call(publish(), codes.OK)
			r.put(target, holding(mounts.Absent))
		}, cue: broken},
		"another volume's success there": {before: func(r *rig) {
			other := publish()
			other.VolumeId = "other"
			r.script(cue{idle: true})
			r.call(other, codes.OK)
		}, cue: broken},
		"a success before a reboot": {before: func(r *rig) {
			r.call(publish(), codes.OK)
			r.boot = "two"
			r.crash()
			r.put(target, holding(mounts.Absent))
		}, cue: broken, undone: true},
	} {
		test(t, name, func(r *rig) {
			if c.before != nil {
				c.before(r)
				r.takeSent()
			}
			r.use(r.deciding(published, chain.AfterFailure, &policy.Decision{Undo: true}))
			request := publish()
			if c.inline {
				request.StagingTargetPath = ""
			}
			r.script(c.cue)
			r.call(request, c.cue.heard())
			if c.undone {
				r.wantSent(published, unpublished)
			} else {
				r.wantSent(published)
				r.wantStep(trace.Refused, "G4")
			}
		})
	}
}

func at(place mounts.PathState) func(*rig) { return func(r *rig) { r.put(target, place) } }

func (c cue) heard() codes.Code {
	switch {
	case c.dies:
		return codes.Unavailable
	case c.takes == forever:
		return codes.DeadlineExceeded
	default:
		return c.code
	}
}

func TestG4Stage(t *testing.T) {
	for name, c := range map[string]struct {
		before       func(r *rig)
		idle, undone bool
	}{
		"a mount":                   {undone: true},
		"no mount, as of raw block": {idle: true},
		"a recorded live publish":   {before: func(r *rig) { r.call(publish(), codes.OK) }},
		"an unrecorded one":         {before: func(r *rig) { r.bound = true }},
		"a directory with files":    {before: func(r *rig) { r.put(staging, holding(mounts.Filled)) }},
	} {
		test(t, name, func(r *rig) {
			if c.before != nil {
				c.before(r)
				r.takeSent()
			}
			r.use(r.builtin("rollback", ""))
			r.script(cue{code: codes.Internal, idle: c.idle})
			if c.undone {
				r.call(stage(), codes.Internal)
				r.wantSent(staged, unstaged)
			} else {
				r.call(stage(), codes.Unavailable)
				r.wantSent(staged)
			}
		})
	}
}

func TestG4EarlierLeftover(t *testing.T) {
	for name, c := range map[string]struct {
		then   func(r *rig)
		undone bool
	}{
		"its instance has died":       {func(r *rig) { r.kill() }, true},
		"and the broker has crashed":  {func(r *rig) { r.kill(); r.crash() }, true},
		"its instance lives":          {func(*rig) {}, false},
		"also past a crash":           {func(r *rig) { r.crash() }, false},
		"the broker was shut down":    {func(r *rig) { r.kill(); r.stop(); r.start() }, false},
		"the intent is over 10 m old": {func(r *rig) { r.kill(); time.Sleep(11 * time.Minute) }, false},
	} {
		test(t, name, func(r *rig) {
			r.use(r.builtin("rollback", ""))
			r.script(cue{takes: forever})
			r.call(publish(), codes.DeadlineExceeded)
			c.then(r)
			r.call(publish(), codes.OK)
			if c.undone {
				r.wantSent(published, unpublished, published)
			} else {
				r.wantSent(published, published)
			}
		})
	}
}

func TestG4(t *testing.T) {
	test(t, "no retry over a leftover", func(r *rig) {
		r.use(r.builtin("retry", ""))
		r.script(cue{code: codes.Unavailable})
		r.call(publish(), codes.Unavailable)
		r.wantSent(published)
	})
	for _, order := range [][2]string{{"retry", "rollback"}, {"rollback", "retry"}} {
		test(t, "undo runs before a retry with "+order[0]+" first", func(r *rig) {
			r.use(r.builtin(order[0], ""), r.builtin(order[1], ""))
			r.script(cue{code: codes.Unavailable})
			r.call(publish(), codes.OK)
			r.wantSent(published, unpublished, published)
		})
	}
	test(t, "no attempt over a leftover that cannot be undone", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.script(cue{code: codes.Internal}, cue{idle: true}, cue{idle: true})
		r.call(publish(), codes.Unavailable)
		r.call(publish(), codes.Unavailable)
		r.call(publish(), codes.OK)
		r.wantSent(published, unpublished, unpublished, unpublished, published)
	})
	test(t, "an undo that failed is not in doubt after a crash", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.script(cue{code: codes.Internal}, cue{idle: true}, cue{code: codes.Unavailable, idle: true})
		r.call(publish(), codes.Unavailable)
		r.call(publish(), codes.Unavailable)
		if removing := r.disk.stored()[0].Record.Removing; len(removing) != 0 {
			r.Errorf("the disk says that %v may be removing it", removing)
		}
	})
	test(t, "the empty target that an undo left is still ours", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		inline := publish()
		inline.StagingTargetPath = ""
		for range 2 {
			r.script(cue{code: codes.Internal}, cue{meanwhile: func() { r.put(target, holding(mounts.Empty)) }})
			r.call(inline, codes.Internal)
			r.wantSent(published, unpublished)
		}
	})
	test(t, "an undo has its own deadline", func(r *rig) {
		r.use(r.builtin("rollback", ""))
		r.script(cue{code: codes.Internal, takes: 59 * time.Second}, cue{takes: 30 * time.Second})
		r.call(publish(), codes.Internal)
	})
	test(t, "a failed success is undone", func(r *rig) {
		r.use(r.deciding(published, chain.AfterSuccess, policy.Fail(policy.Code_FAILED_PRECONDITION, "")))
		r.call(publish(), codes.FailedPrecondition)
		r.wantSent(published, unpublished)
	})
	test(t, "an attach is never undone (G7)", func(r *rig) {
		r.use(r.deciding(policy.ControllerPublishVolume, chain.AfterFailure, &policy.Decision{Undo: true}))
		r.script(cue{code: codes.Internal})
		r.call(attach("a"), codes.Internal)
		r.wantSent(policy.ControllerPublishVolume)
	})
}
