package simulation

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// controllerScenario is all that is random in a run of two controller replicas.
type controllerScenario struct {
	uses  []use
	steps []controllerStep
}

const (
	sendCall       action = "send a call"
	changeLeader   action = "change the leader"
	restartReplica action = "kill the leader's broker"
	bypassAll      action = "bypass everything"
	endBypass      action = "end the bypass"
)

type controllerStep struct {
	after  time.Duration
	action action
	method *method.Method
	// outcomes are those of the call's RPCs, in turn. Further ones are a prompt OK.
	outcomes []outcome
	uses     []use
}

type outcome struct {
	code  codes.Code
	takes time.Duration
}

func drawControllerScenario(t *rapid.T) controllerScenario {
	s := controllerScenario{uses: drawControllerUses(t)}
	// Most calls of a run are of a few methods, or they would seldom meet.
	usual := pick(t, []string{attach, detach}, []string{attach, detach, policy.DeleteVolume}, []string{policy.CreateVolume},
		[]string{policy.CreateSnapshot, policy.CreateVolumeGroupSnapshot},
		[]string{policy.NodeGetInfo, policy.GetPluginInfo}, []string{policy.NodeGetInfo, policy.ControllerGetCapabilities}, []string{detach}, method.Names())
	if create := method.Find(usual[0]); create.Creates != "" && oneIn(t, 8) { // It ends after its caller has gone, which is rare by chance.
		s.uses = append([]use{{builtin: "deadline"}}, s.uses...)
		s.steps = []controllerStep{{action: sendCall, method: create, outcomes: []outcome{{takes: 17 * time.Second}}}, {after: 20 * time.Second, action: sendCall, method: create}}
	}
	for range 2 {
		s.steps = append(s.steps, several(t, 8, func(t *rapid.T) controllerStep { return drawControllerStep(t, usual) })...)
	}
	return s
}

func drawControllerStep(t *rapid.T, usual []string) controllerStep {
	s := controllerStep{
		after:  pick(t, time.Second, time.Second, 0, 5*time.Second, 16*time.Second, 16*time.Second, 70*time.Second),
		action: pick(t, sendCall, sendCall, sendCall, sendCall, sendCall, sendCall, sendCall, changeLeader, changeLeader, reload, reload, restartReplica, bypassAll, endBypass),
	}
	switch s.action {
	case reload:
		s.uses = drawControllerUses(t)
	case sendCall:
		s.method = method.Find(pick(t, pick(t, usual, usual, usual, method.Names())...))
		for range pick(t, 0, 1, 1, 2) {
			s.outcomes = append(s.outcomes, outcome{
				code:  pick(t, codes.OK, codes.OK, codes.Unavailable, codes.Unavailable, codes.Internal, codes.ResourceExhausted),
				takes: pick(t, 0, 0, 2*time.Second, 17*time.Second, 17*time.Second, 60*time.Second),
			})
		}
	}
	return s
}

func drawControllerUses(t *rapid.T) []use {
	slow := use{hostile: script{chain.Before: {{Reason: "hostile", Schedule: &policy.Schedule{Queues: []*policy.Queue{{Key: "q", PerSecond: 0.02}}}}}}}
	uses := pick(t, nil, []use{slow},
		[]use{{builtin: "deadline"}}, []use{{builtin: "deadline"}, {builtin: "retry"}}, []use{{builtin: "limits", settings: `{"concurrency":1}`}})
	if oneIn(t, 3) { // It lets one call pass, and rejects the next.
		uses = append(uses, use{hostile: script{chain.Before: {{}, {Reason: "hostile", Reject: drawError(t)}}}})
	}
	if oneIn(t, 4) {
		uses = append(uses, use{keeps: true, hostile: script{chain.Before: {policy.Reject(policy.Code_FAILED_PRECONDITION, "kept")}}})
	}
	if oneIn(t, 4) {
		uses = append(uses, use{hostile: script{chain.AfterSuccess: {{Reason: "hostile", EditReply: drawReplyEdits(t)}}}})
	}
	return slices.Concat(uses, several(t, 2, func(t *rapid.T) use {
		u := use{skip: oneIn(t, 2), grants: slices.DeleteFunc(allGrants(), func(policy.Grant) bool { return !oneIn(t, 2) })}
		for at := range u.hostile {
			u.hostile[at] = several(t, 3, func(t *rapid.T) *policy.Decision { return drawReplyDecision(t, chain.Moment(at)) })
		}
		return u
	}))
}

// drawReplyDecision is drawDecision with answers and reply edits that say something.
func drawReplyDecision(t *rapid.T, at chain.Moment) *policy.Decision {
	d := drawDecision(t, at)
	if d.GetAnswer() != nil {
		d.Answer.ReplyJson = pick(t, "", "{}", `{"node_id":"other"}`, `{"node_id":"`+theNode+`"}`, `{"name":"other"}`, `{"name":"`+driverName+`"}`)
	}
	if d != nil && at == chain.Before && oneIn(t, 4) {
		d.Reject = drawError(t)
	}
	if d != nil && at == chain.AfterSuccess {
		d.EditReply = maybe(t, 2, drawReplyEdits)
	}
	return d
}

func drawReplyEdits(t *rapid.T) *policy.ReplyEdits {
	zone := &policy.Topology{Segments: map[string]string{"zone": "a"}}
	return &policy.ReplyEdits{
		AddCapabilities:    pick(t, nil, nil, nil, []string{"LIST_VOLUMES"}, []string{"GET_VOLUME_STATS"}, []string{"?"}),
		RemoveCapabilities: pick(t, nil, nil, nil, []string{"LIST_VOLUMES"}),
		MaxVolumesPerNode:  pick[int64](t, 0, 7, 7, -1),
		Topology:           pick(t, nil, nil, nil, []*policy.Topology{zone}, []*policy.Topology{zone, zone}, []*policy.Topology{nil}),
		SetSegments:        pick(t, nil, nil, nil, map[string]string{"rack": "r"}, map[string]string{"rack": ""}),
	}
}
