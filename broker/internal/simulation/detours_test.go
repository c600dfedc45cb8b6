package simulation

import (
	"time"

	"google.golang.org/grpc/codes"
	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// drawDetour opens a scenario with calls that pass the broker by at the worst moments, or
// with a row of calls that meet the same trouble.
func drawDetour(t *rapid.T, s *scenario) {
	v := &s.volumes[0]
	v.private, s.setup.blind = false, false
	pause := func() time.Duration {
		return pick(t, time.Second, time.Second, 100*time.Millisecond, 5*time.Second, 25*time.Second)
	}
	aim := pick(t, method.Publish, method.Publish, method.Stage)
	through := func(faults ...fault) step { return step{after: pause(), action: startPod, aim: aim, faults: faults} }
	past := func(a action) step {
		return step{after: pause(), action: a, direct: true, pull: pick(t, 0, 0, 0, 3*time.Second)}
	}
	perhaps := func(actions ...action) {
		for _, a := range actions {
			if oneIn(t, 3) {
				s.steps = append(s.steps, step{after: pause(), action: a, restart: true})
			}
		}
	}
	with := func(uses ...use) { s.setup.uses = append(uses, s.setup.uses...) }
	rollback := pick(t, use{builtin: "rollback", profiled: true}, use{builtin: "rollback", settings: `{"fills":true}`})
	failure := fault{code: codes.Internal}
	switch roll(t, 7) {
	case 0, 1: // An attempt leaves something that is not undone, and the next call starts the pod.
		with(rollback)
		v.layered = v.layered || aim == method.Stage && !v.unstaged && !v.block && oneIn(t, 2)
		first := through(pick(t, failure, fault{code: codes.Internal, effect: half}), fault{code: codes.Internal, effect: nothing})
		switch roll(t, 3) {
		case 0:
			first.crash, first.faults[0].early = atDriver, true
		case 1:
			first.faults[0].stall = 25 * time.Second
		}
		s.steps = []step{first, {after: time.Second, action: restartKubelet, direct: true}}
		if oneIn(t, 3) {
			s.steps = append(s.steps, past(stopPod))
		}
		s.steps = append(s.steps, past(startPod))
		perhaps(killInstance, killInstance, killBroker, stopBroker, restartKubelet)
		if aim == method.Stage { // Only after its restart does kubelet repeat a stage.
			s.steps = append(s.steps, step{after: time.Second, action: restartKubelet})
		}
		s.steps = append(s.steps, through(pick(t, fault{}, failure)), through(failure))
	case 2: // The broker does not see an attempt end, but sees its undo fail.
		with(rollback)
		direct := past(startPod)
		direct.after, direct.pull = 10*time.Second, time.Minute
		s.steps = []step{through(fault{early: true, fate: instanceDies}, fault{code: codes.Internal, effect: half}), direct, {after: time.Second, action: restartKubelet}, through()}
	case 3: // An inline volume's publish fails after a reboot.
		v.inline, v.unstaged, v.block, v.nomad, v.layered, aim = true, true, false, false, false, method.Publish
		with(rollback)
		s.steps = []step{{action: startPod, direct: oneIn(t, 2), pull: pick(t, 0, 0, time.Hour)}, {after: pause(), action: pick(t, reboot, reboot, unmountAll)}}
		if perhaps(loseJournal); oneIn(t, 2) { // After this, kubelet deletes the old target.
			s.steps = append(s.steps, through(fault{code: codes.Internal, effect: nothing}))
		}
		s.steps = append(s.steps, through(failure), through(failure))
	case 4: // A mount that had edits goes, or is replaced.
		v.mode = readerOnly
		with(use{builtin: "readonly", settings: `{"verify":false}`})
		s.steps = []step{{action: startPod}, past(stopPod)}
		perhaps(changeMode, changeMode, killBroker)
		if oneIn(t, 2) {
			s.steps = append(s.steps, past(startPod), step{after: time.Second, action: restartKubelet})
		}
		answers := use{builtin: "republish", settings: `{"onFailure":"succeed","minInterval":"1m"}`}
		s.steps = append(s.steps, step{action: reload, setup: setup{uses: []use{pick(t, answers, rollback)}}}, through(pick(t, fault{}, failure)))
	case 5: // A call is never answered and mounts nothing, and its teardown fails.
		with(rollback)
		v.nomad = !v.inline && oneIn(t, 2)
		gone := fault{code: pick(t, codes.NotFound, codes.Internal), effect: nothing}
		s.steps = []step{through(fault{fate: replyLost, effect: pick(t, nothing, nothing, whole)}), {after: pause(), action: stopPod, aim: aim, faults: []fault{gone}}}
	default: // Call after call meets a lasting fault, or a policy that will not have it.
		v.flaws = drawFlaws(t, 2)
		with(rollback)
		var faults []fault
		if s.steps = nil; oneIn(t, 3) { // The mount is busy, so that no undo works.
			faults = []fault{{code: codes.Internal, effect: nothing}}
			s.steps = []step{through(failure, faults[0])}
		} else {
			with(drawSuspicious(t, pick(t, policy.Ground_SUSPICION, policy.Ground_SUSPICION, policy.Ground_ORDER, policy.Ground_PROOF)))
		}
		for range 6 {
			if s.steps = append(s.steps, through(faults...)); oneIn(t, 4) {
				perhaps(killBroker, stopBroker)
			}
		}
	}
}
