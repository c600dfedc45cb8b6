package simulation

import (
	"time"

	"google.golang.org/grpc/codes"
	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// drawHabit opens a scenario with something that real drivers and callers do,
// and that takes too many steps in a row to be drawn by chance.
func drawHabit(t *rapid.T, s *scenario) {
	v := &s.volumes[0]
	v.block, v.private, s.setup.blind = false, false, false
	publishing := func(after time.Duration, faults ...fault) step {
		return step{after: after, action: startPod, aim: method.Publish, faults: faults}
	}
	with := func(uses ...use) { s.setup.uses = append(uses, s.setup.uses...) }
	rollback, halfMade := use{builtin: "rollback"}, fault{code: codes.Internal}
	switch roll(t, 5) {
	case 0: // The mount comes after the OK has been judged. The undo, if any, leaves the directory.
		with(use{builtin: "mountcheck"}, rollback)
		s.steps = []step{publishing(0, fault{effect: late}, fault{effect: pick(t, nothing, half)}), publishing(20 * time.Second)}
	case 1: // A failed publish leaves only its directory.
		with(use{builtin: "errors", settings: `{"rules":[{"codes":["Internal"],"to":"Unavailable"}]}`})
		s.steps = []step{publishing(0, fault{code: codes.Internal, effect: half})}
	case 2: // A publish with no stage fails on the pod's old target.
		v.unstaged = true
		with(rollback)
		first := publishing(0, fault{effect: pick(t, whole, half)})
		s.steps = []step{first, {after: 20 * time.Second, action: reboot}, publishing(time.Second, halfMade)}
	case 3: // The stage dies, with or without its publish.
		v.unstaged = false
		with(use{builtin: "mountcheck", settings: `{"restage":true}`})
		death := step{after: time.Second, action: pick(t, killDaemon, killDaemon, goStale), pod: 1}
		s.steps = []step{{action: startPod}, death, {after: time.Second, action: startPod, pod: 1}}
	default: // Nomad's agent restarts in a publish.
		v.nomad, halfMade.takes, halfMade.early = true, 17*time.Second, true
		with(rollback, use{builtin: "deadline"})
		s.steps = []step{
			{action: strayCall, method: policy.NodeGetInfo},
			publishing(time.Second, halfMade, fault{takes: 4 * time.Second}), {after: 5 * time.Second, action: restartKubelet},
			// The agent is back before the publish fails, during its undo, or after that.
			{after: pick(t, time.Second, 14*time.Second, 20*time.Second), action: strayCall, method: policy.NodeGetInfo},
			{after: 20 * time.Second, action: addInstance},
		}
	}
}
