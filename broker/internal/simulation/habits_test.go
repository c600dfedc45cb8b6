package simulation

import (
	"slices"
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
	switch roll(t, 8) {
	case 0: // The mount comes after the OK has been judged. The undo, if any, leaves the directory.
		with(use{builtin: "mountcheck"}, rollback)
		s.steps = []step{publishing(0, fault{effect: late}, fault{effect: pick(t, nothing, half)}), publishing(20 * time.Second)}
	case 1: // A failed publish leaves only its directory.
		with(use{builtin: "errors", settings: `{"rules":[{"codes":["Internal"],"to":"Unavailable"}]}`})
		s.steps = []step{publishing(0, fault{code: codes.Internal, effect: half})}
		if oneIn(t, 2) { // The directory is older than the broker's first call.
			earlier := publishing(0, fault{code: codes.Unavailable, effect: half})
			earlier.direct, s.steps[0].after, v.unstaged, v.layered = true, time.Second, true, false
			s.steps = []step{earlier, s.steps[0]}
		}
	case 2: // A publish with no stage fails on the pod's old target.
		v.unstaged, v.layered = true, false
		with(rollback)
		first := publishing(0, fault{effect: pick(t, whole, half)})
		leaveTarget := step{after: 20 * time.Second, action: stopPod, aim: method.Publish, faults: []fault{{effect: half}}}
		reboots := step{after: 20 * time.Second, action: reboot}
		s.steps = slices.Concat([]step{first}, pick(t, []step{reboots}, []step{reboots}, []step{leaveTarget, reboots}), []step{publishing(time.Second, halfMade)})
	case 3: // The stage dies, with or without its publish.
		v.unstaged, v.inline, v.layered = false, false, oneIn(t, 2)
		with(use{builtin: "mountcheck", settings: `{"restage":true}`})
		death := step{after: time.Second, action: pick(t, killDaemon, killDaemon, goStale), pod: 1}
		s.steps = []step{{action: startPod}, death, {after: time.Second, action: startPod, pod: 1}}
	case 4: // The disk is slow, and calls side by side wait for each other's commits.
		s.steps = []step{
			{action: breakDisk, disk: slow}, {action: startPod},
			{after: pick(t, 100*time.Millisecond, 2*time.Second), action: strayCall, method: publish, pod: 1},
		}
	case 5: // The driver will not have an edit.
		v.readonly = false
		with(use{builtin: "readonly", settings: `{"force":true}`})
		s.steps = []step{publishing(0, fault{code: codes.AlreadyExists, effect: nothing})}
	case 6: // A broker with no policies starts on a disk that cannot be read.
		s.setup.uses = nil
		s.steps = []step{{action: breakDisk, disk: unreadable}, {action: killBroker}, {action: startPod}, {after: 35 * time.Second, action: breakDisk, disk: sound}}
	default: // Nomad's agent restarts in a publish.
		v.nomad, v.inline, halfMade.takes, halfMade.early = true, false, 17*time.Second, true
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
