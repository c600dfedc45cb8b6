package simulation

import (
	"context"
	"fmt"
	"time"

	"pgregory.net/rapid"

	"github.com/csiward/csiward/plugins/policy"
)

// nodeStep is one thing that happens on a node whose pods are running.
type nodeStep struct {
	after  time.Duration
	action nodeAction
	// index picks a pod or a volume.
	index     int
	pod       podSpec
	condition policy.Condition
	config    watchConfig
	on        bool
}

type nodeAction string

const (
	runPod          nodeAction = "a pod starts"
	deletePod       nodeAction = "a pod is deleted"
	changeVolume    nodeAction = "a volume's condition changes"
	vanishMount     nodeAction = "a pod's mount goes from the host"
	configureWatch  nodeAction = "a reload"
	switchBypass    nodeAction = "bypass is switched"
	switchDriver    nodeAction = "the driver goes or returns"
	crashDriver     nodeAction = "the driver restarts, with or without a hook"
	switchRegistrar nodeAction = "the registrar goes or returns"
	switchSeal      nodeAction = "the failure of publishes is switched"
	switchBudget    nodeAction = "a disruption budget is switched"
	switchLoss      nodeAction = "the loss of the API server's answers is switched"
	restartWatcher  nodeAction = "the broker restarts"
)

type podSpec struct {
	volume                  int
	controller, phase, node string
	// older is set if it is mounted past the broker, and apart if its publish starts a daemon of its own.
	older, apart                 bool
	spared, initOnly, twoBudgets bool
	// grace is how long it takes to stop.
	grace time.Duration
}

// fuseHabits is how the driver works throughout a history.
type fuseHabits struct {
	stages, secrets, unstageFails, daemonsOutside bool
	onDeadStage                                   deadStageHabit
}

type deadStageHabit string

const (
	remountsIt deadStageHabit = "remounts it"
	trustsIt   deadStageHabit = "trusts it"
	failsOnIt  deadStageHabit = "fails on it"
)

func drawFuseHabits(t *rapid.T) fuseHabits {
	return fuseHabits{
		stages: oneIn(t, 2), secrets: oneIn(t, 3), unstageFails: oneIn(t, 4), daemonsOutside: oneIn(t, 4), onDeadStage: pick(t, remountsIt, trustsIt, failsOnIt),
	}
}

// watchConfig is one policy: health, or one that wants a pod evicted for any finding.
type watchConfig struct {
	hostile, observe, granted bool
	after                     time.Duration
}

const watchedVolumes, thisNode = 3, "node-1"

// usually returns the first value at least three times in four.
func usually[T any](t *rapid.T, from ...T) T {
	if oneIn(t, 4) {
		return pick(t, from...)
	}
	return from[0]
}

func drawNodeSteps(t *rapid.T) []nodeStep {
	steps := []nodeStep{drawNodeStep(t, configureWatch), drawNodeStep(t, runPod), drawNodeStep(t, runPod), drawNodeStep(t, changeVolume)}
	steps[3].after, steps[3].condition = time.Minute, usually(t, policy.Condition_DEAD, policy.Condition_WELL, policy.Condition_UNRESPONSIVE, policy.Condition_FAILED)
	if oneIn(t, 2) {
		steps = append(steps, nodeStep{action: pick(t, switchBudget, switchSeal, crashDriver), on: true})
	}
	return append(steps, several(t, 30, func(t *rapid.T) nodeStep {
		return drawNodeStep(t, pick(t, runPod, deletePod, changeVolume, changeVolume, changeVolume, vanishMount, configureWatch,
			switchBypass, switchDriver, crashDriver, crashDriver, switchRegistrar, switchSeal, switchBudget, switchLoss, restartWatcher))
	})...)
}

func drawNodeStep(t *rapid.T, action nodeAction) nodeStep {
	s := nodeStep{action: action, index: roll(t, 8), on: oneIn(t, 2)}
	s.after = pick(t, 0, time.Second, 2*time.Second, 9*time.Second, 11*time.Second, 31*time.Second, usually(t, time.Minute, 11*time.Minute))
	switch action {
	case runPod:
		s.pod = drawPodSpec(t)
	case switchBypass, switchDriver, switchRegistrar, switchSeal, switchBudget:
		s.on = oneIn(t, 3) // each stops all evictions
	case changeVolume:
		s.index = usually(t, 0, 1, 2)
		s.condition = pick(t, policy.Condition_DEAD, policy.Condition_DEAD, policy.Condition_DEAD, policy.Condition_WELL, policy.Condition_UNRESPONSIVE, policy.Condition_FAILED)
	case configureWatch:
		s.config = watchConfig{hostile: oneIn(t, 2), observe: oneIn(t, 6), granted: !oneIn(t, 6), after: pick(t, 0, 30*time.Second)}
	}
	return s
}

// drawPodSpec gives a pod at most one reason to stay, so that no reason hides another.
func drawPodSpec(t *rapid.T) podSpec {
	p := podSpec{
		volume: usually(t, 0, 1, 2), older: oneIn(t, 4), apart: oneIn(t, 6), grace: usually(t, 3*time.Second, 40*time.Second, time.Hour),
		controller: usually(t, "apps/ReplicaSet", "apps/StatefulSet", "apps/DaemonSet"), phase: "Running", node: thisNode,
	}
	switch roll(t, 20) {
	case 0:
		p.controller = pick(t, "batch/Job", "example.com/ReplicaSet", "")
	case 1:
		p.phase = pick(t, "Pending", "Failed")
	case 2:
		p.node = "node-2"
	case 3:
		p.spared = true
	case 4:
		p.initOnly = true
	case 5:
		p.twoBudgets = true
	}
	return p
}

func (s nodeStep) String() string {
	details := map[nodeAction]string{
		runPod: fmt.Sprintf("%+v", s.pod), changeVolume: fmt.Sprint(s.index, " ", s.condition), configureWatch: fmt.Sprintf("%+v", s.config),
	}
	return fmt.Sprintf("%s (%t) %s", s.action, s.on, details[s.action])
}

// evictsAll wants the pod of every mount evicted that it hears of.
type evictsAll struct{ after time.Duration }

func (evictsAll) Close() error { return nil }

func (evictsAll) Manifest() *policy.Manifest {
	return &policy.Manifest{Hooks: []*policy.Hook{{Methods: []string{publish}, WatchMs: 10_000, Facts: []policy.Fact{policy.Fact_FINDING}}}}
}

func (m evictsAll) Decide(context.Context, *policy.Event) (*policy.Decision, error) {
	return &policy.Decision{Evict: &policy.Evict{AfterMs: m.after.Milliseconds()}, Reason: "hostile"}, nil
}
