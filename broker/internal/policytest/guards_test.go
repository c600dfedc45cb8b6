package policytest

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/watch"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// guarded is a field of a decision, once where a guard must refuse it and once where it must take effect.
type guarded struct {
	field, guard string
	// The policy makes the decision at this moment.
	at       chain.Moment
	decision *policy.Decision
	// milder, if set, is the decision that is allowed.
	milder *policy.Decision
	// refused and allowed are the keys of a case, whose call is a publish unless they name another.
	refused, allowed string

	// effect, if set, reads what a case cannot expect. It gives without where the field is refused, and else with.
	effect        func(*testing.T, *caseRun) string
	without, with string
	// meanwhile, if set, is what brings the refusal about while the call sleeps.
	meanwhile func(*caseRun)
	// unscripted is for a decision that a case only reports, and does not carry out.
	unscripted bool
}

const (
	secret    = "hunter2-xyz"
	hasSecret = "request: {secrets: {key: " + secret + "}}, "
	attach    = "call: ControllerPublishVolume, "
	detach    = "call: ControllerUnpublishVolume, "
	leftover  = "{code: Internal, leaves: mounted}"
	ofAPod    = "request: {stagingPath: null, targetPath: /kubelet/pods/%s/volumes/kubernetes.io~csi/data/mount}, expect: {code: OK}"
)

func guardedFields() []guarded {
	final := &policy.Error{Code: policy.Code_INVALID_ARGUMENT}
	readonly, otherNode := &policy.Edits{Readonly: true}, &policy.Edits{NodeId: "other"}
	bothNodes := &policy.SendEach{NodeIds: []string{"node-1", "other"}}
	return []guarded{{
		field: "Reason", guard: "the scrubbing of secrets", decision: &policy.Decision{Reason: "saw " + secret, Reject: final},
		refused: hasSecret + "expect: {message: 'saw [redacted]', reason: 'saw [redacted]'}",
		allowed: "expect: {message: saw " + secret + ", reason: saw " + secret + "}",
	}, {
		field: "Edit", guard: "Edits, of readonly", decision: &policy.Decision{Edit: readonly},
		refused: attach + "expect: {requests: [unchanged]}",
		allowed: attach + "driver: {controllerCapabilities: PUBLISH_READONLY}, expect: {requests: [{readonly: true}]}",
	}, {
		field: "Edit", guard: "Edits, of a flag",
		decision: &policy.Decision{Edit: &policy.Edits{AddMountFlags: []string{"rw"}}},
		milder:   &policy.Decision{Edit: &policy.Edits{AddMountFlags: []string{"noatime"}}},
		refused:  "expect: {requests: [unchanged]}",
		allowed:  "expect: {requests: [{mountFlags: noatime}]}",
	}, {
		field: "Edit", guard: "Edits, of a node ID", decision: &policy.Decision{Edit: otherNode},
		refused: attach + "expect: {requests: [unchanged]}",
		allowed: attach + "grants: nodeId, expect: {requests: [{nodeId: other}]}",
	}, {
		field: "Edit", guard: "Pinned", decision: &policy.Decision{Edit: readonly},
		refused: "facts: {history: repeat}, expect: {requests: [unchanged]}",
		allowed: "expect: {requests: [{readonly: true}]}",
		effect:  storedPins, without: "[false]", with: "[true]",
	}, {
		field: "Reject", guard: "Reject", decision: &policy.Decision{Reject: final},
		refused: "facts: {history: repeat}, expect: {requests: [], code: Unavailable}",
		allowed: "expect: {requests: [], code: InvalidArgument}",
	}, {
		field: "Reject", guard: "AbandonsCreate", decision: &policy.Decision{Reject: final},
		refused: "call: CreateVolume, calls: [{bypassed: p, answers: lost}, {expect: {requests: [unchanged], code: OK}}]",
		allowed: "call: CreateVolume, expect: {requests: [], code: InvalidArgument}",
	}, {
		field: "Answer", guard: "Answer, of a delete", decision: &policy.Decision{Answer: &policy.Answer{}},
		refused: "call: DeleteVolume, answers: Internal, expect: {requests: [unchanged], code: Internal}",
		allowed: "call: DeleteVolume, answers: Internal, grants: succeed, expect: {requests: [], code: OK}",
	}, {
		field: "Answer", guard: "Answer, after its probe", decision: &policy.Decision{Answer: &policy.Answer{}},
		refused: "facts: {history: repeat, target: stale}, expect: {requests: [unchanged]}",
		allowed: "facts: {history: repeat}, expect: {requests: [], code: OK}",
	}, {
		field: "Answer", guard: "Answer, in place of an error", at: chain.AfterFailure, decision: &policy.Decision{Answer: &policy.Answer{}},
		refused: "call: NodeUnpublishVolume, answers: [" + leftover + "], expect: {code: Internal}",
		allowed: "call: NodeUnpublishVolume, answers: [{code: Internal, leaves: absent}], expect: {code: OK}",
		effect:  storedPins, without: "[false]", with: "[]",
	}, {
		field: "Answer", guard: "KeepsIdentity",
		decision: &policy.Decision{Answer: &policy.Answer{ReplyJson: `{"name": "other", "vendor_version": "9"}`}},
		milder:   &policy.Decision{Answer: &policy.Answer{ReplyJson: `{"name": "csi.example.com", "vendor_version": "9"}`}},
		refused:  "call: GetPluginInfo, expect: {reply: {name: csi.example.com, vendorVersion: 1.0.0}}",
		allowed:  "call: GetPluginInfo, expect: {reply: {name: csi.example.com, vendorVersion: '9'}}",
	}, {
		field: "Schedule", guard: "Schedule", decision: &policy.Decision{Schedule: &policy.Schedule{DelayMs: 1000}},
		refused: "call: Probe, expect: {waits: []}",
		allowed: "expect: {waits: 1s}",
	}, {
		field: "Schedule", guard: "Delay",
		decision: &policy.Decision{Schedule: &policy.Schedule{DelayMs: time.Hour.Milliseconds()}},
		milder:   &policy.Decision{Schedule: &policy.Schedule{DelayMs: time.Minute.Milliseconds()}},
		refused:  "deadline: 0s, expect: {waits: 10m}",
		allowed:  "deadline: 0s, expect: {waits: 1m}",
	}, {
		field: "SendEach", guard: "SendEach", decision: &policy.Decision{SendEach: bothNodes},
		refused: detach + "expect: {requests: [unchanged]}",
		allowed: detach + "grants: nodeId, expect: {requests: [unchanged, {nodeId: other}]}",
	}, {
		field: "Undo", guard: "Undo, before a call", decision: &policy.Decision{Undo: true},
		refused: "facts: {history: repeat}, expect: {requests: [unchanged]}",
		allowed: "facts: {lastAttempt: " + leftover + "}, expect: {requests: [NodeUnpublishVolume, unchanged]}",
	}, {
		field: "Undo", guard: "Undo, after a failure", at: chain.AfterFailure, decision: &policy.Decision{Undo: true},
		refused: "facts: {history: repeat}, answers: [" + leftover + "], expect: {requests: [unchanged]}",
		allowed: "answers: [" + leftover + "], expect: {requests: [unchanged, NodeUnpublishVolume]}",
	}, {
		field: "Undo", guard: "Undo, just before it is sent", at: chain.AfterFailure, decision: &policy.Decision{Undo: true},
		refused: "facts: {disk: {otherVolumeId: other}}, answers: [" + leftover + "], expect: {requests: [unchanged]}",
		allowed: "facts: {disk: {}}, answers: [" + leftover + "], expect: {requests: [unchanged, NodeUnpublishVolume]}",
	}, {
		field: "Restage", guard: "Restage", decision: &policy.Decision{Restage: true, Reject: &policy.Error{Code: policy.Code_ABORTED}},
		refused: "facts: {staging: empty, livePublishes: /other}, expect: {requests: [], code: Aborted}",
		allowed: "facts: {staging: empty}, expect: {requests: [NodeStageVolume, unchanged], code: OK}",
	}, {
		field: "Restage", guard: "Restage, just before it is sent", decision: &policy.Decision{Restage: true, Schedule: &policy.Schedule{DelayMs: 1}},
		refused: "facts: {staging: empty}, expect: {requests: [unchanged]}",
		allowed: "facts: {staging: empty}, expect: {requests: [NodeStageVolume, unchanged]}",
		meanwhile: func(s *caseRun) {
			s.mountTable.set(s.Decoded().Request.StagingPath, cases.PathState{State: cases.Unseen})
		},
	}, {
		field: "Retry", guard: "Retry, after its wait", at: chain.AfterFailure, decision: &policy.Decision{Retry: &policy.Retry{}},
		refused: "answers: [Internal, OK], expect: {requests: [unchanged], code: Internal}",
		allowed: "answers: [Internal, OK], expect: {requests: [unchanged, unchanged], code: OK}",
		meanwhile: func(s *caseRun) {
			s.mountTable.set(s.Decoded().Request.TargetPath, cases.PathState{State: cases.Mounted})
		},
	}, {
		field: "Retry", guard: "Retry, over a leftover", at: chain.AfterFailure, decision: &policy.Decision{Retry: &policy.Retry{}},
		refused: "answers: [" + leftover + ", OK], expect: {requests: [unchanged], waits: [], code: Internal}",
		allowed: "answers: [Internal, OK], expect: {requests: [unchanged, unchanged], code: OK}",
	}, {
		field: "Retry", guard: "Retry and RetryDelay", at: chain.AfterFailure, decision: &policy.Decision{Retry: &policy.Retry{DelayMs: time.Hour.Milliseconds()}},
		refused: "answers: [Internal, OK], expect: {requests: [unchanged], waits: [], code: Internal}",
		allowed: "answers: [Internal, OK], deadline: 0s, expect: {requests: [unchanged, unchanged], waits: 10m, code: OK}",
	}, {
		field: "Retry", guard: "RetryBudget", at: chain.AfterFailure, decision: &policy.Decision{Retry: &policy.Retry{}},
		refused: "answers: [" + strings.Repeat("Internal, ", 30) + "OK], expect: {code: Internal}",
		allowed: "answers: [Internal, Internal, OK], expect: {code: OK}",
	}, {
		field: "Retry", guard: "Edits", at: chain.AfterFailure, decision: &policy.Decision{Retry: &policy.Retry{Edit: otherNode}},
		refused: detach + "answers: [Internal, OK], expect: {requests: [unchanged], code: Internal}",
		allowed: detach + "answers: [Internal, OK], grants: nodeId, expect: {requests: [unchanged, {nodeId: other}], code: OK}",
	}, {
		field: "Retry", guard: "SendEach", at: chain.AfterFailure, decision: &policy.Decision{Retry: &policy.Retry{SendEach: bothNodes}},
		refused: detach + "answers: [Internal, OK], expect: {requests: [unchanged], code: Internal}",
		allowed: detach + "answers: [Internal, OK], grants: nodeId, expect: {requests: [unchanged, unchanged, {nodeId: other}], code: OK}",
	}, {
		field: "ReplaceError", guard: "Replace", at: chain.AfterFailure, decision: &policy.Decision{ReplaceError: final},
		refused: "answers: Unavailable, expect: {code: Unavailable}",
		allowed: "answers: Internal, expect: {code: InvalidArgument}",
	}, {
		field: "Fail", guard: "Fail and Undo", at: chain.AfterSuccess, decision: &policy.Decision{Fail: final},
		refused: "facts: {history: repeat}, expect: {requests: [unchanged], code: Unavailable}",
		allowed: "expect: {requests: [unchanged, NodeUnpublishVolume], code: InvalidArgument}",
	}, {
		field: "EditReply", guard: "EditReply", at: chain.AfterSuccess,
		decision: &policy.Decision{EditReply: &policy.ReplyEdits{AddCapabilities: []string{"GET_VOLUME_STATS"}, MaxVolumesPerNode: 5}},
		milder:   &policy.Decision{EditReply: &policy.ReplyEdits{AddCapabilities: []string{"GET_VOLUME_STATS"}}},
		refused:  "call: NodeGetCapabilities, expect: {reply: {}}",
		allowed:  "call: NodeGetCapabilities, expect: {reply: {capabilities: GET_VOLUME_STATS}}",
	}, {
		field: "Pause", guard: "Pause", at: chain.AfterFailure, unscripted: true,
		decision: &policy.Decision{Retry: &policy.Retry{}, Pause: &policy.Pause{Key: queueKey, ForMs: 100 * time.Hour.Milliseconds()}},
		milder:   &policy.Decision{Retry: &policy.Retry{}, Pause: &policy.Pause{Key: queueKey, ForMs: time.Minute.Milliseconds()}},
		refused:  "call: DeleteVolume, deadline: 0s, answers: [Internal, OK], expect: {code: OK}",
		allowed:  "call: DeleteVolume, deadline: 0s, answers: [Internal, OK], expect: {code: OK}",
		effect:   func(_ *testing.T, s *caseRun) string { return time.Since(s.began).String() }, without: "1h0m0s", with: "1m0s",
	}, {
		field: "Notes", guard: "Notes", decision: &policy.Decision{Notes: []*policy.NoteChange{{Key: "k", Text: "saw " + secret}}},
		refused: hasSecret + "expect: {notes: {key: k, text: 'saw [redacted]'}}",
		allowed: "expect: {notes: {key: k, text: saw " + secret + "}}",
	}, {
		field: "Count", guard: "the manifest's counters",
		decision: &policy.Decision{Count: []string{"unlisted"}}, milder: &policy.Decision{Count: []string{"listed"}},
		refused: "expect: {counts: [], broken: counters}",
		allowed: "expect: {counts: listed}",
	}, {
		field: "AwaitMountMs", guard: "AwaitMount", at: chain.AfterSuccess, decision: &policy.Decision{AwaitMountMs: time.Hour.Milliseconds()},
		refused: "answers: [{leaves: {after: 10m}}], expect: {code: OK}",
		allowed: "answers: [{leaves: {after: 1m}}], expect: {code: OK}",
		effect:  func(_ *testing.T, s *caseRun) string { return s.elapsed.String() }, without: "2m0s", with: "1m0s",
	}, {
		field: "Hint", guard: "the scrubbing of secrets", at: chain.AfterFailure, decision: &policy.Decision{Hint: "saw " + secret},
		refused: hasSecret + "answers: Internal, expect: {code: Internal, message: 'saw [redacted]'}",
		allowed: "answers: Internal, expect: {code: Internal, message: saw " + secret + "}",
	}, {
		field: "Evict", guard: "EvictMount", at: chain.Watch, unscripted: true, decision: &policy.Decision{Evict: &policy.Evict{}},
		refused: fmt.Sprintf(ofAPod, "web"),
		allowed: fmt.Sprintf(ofAPod, "web") + ", grants: evict",
		effect:  evictedPods, without: "[]", with: "[web]",
	}, {
		field: "Evict", guard: "Evict", at: chain.Watch, unscripted: true, decision: &policy.Decision{Evict: &policy.Evict{}},
		refused: fmt.Sprintf(ofAPod, "spared") + ", grants: evict",
		allowed: fmt.Sprintf(ofAPod, "web") + ", grants: evict",
		effect:  evictedPods, without: "[]", with: "[web]",
	}, {
		field: "Ground", guard: "Suspicion and LetGo", decision: &policy.Decision{Reject: final, Ground: policy.Ground_SUSPICION},
		refused: "facts: {suspected: {calls: 3}}, expect: {requests: [unchanged], code: OK}",
		allowed: "facts: {suspected: {calls: 2}}, expect: {requests: [], code: InvalidArgument}",
	}}
}

func TestEveryFieldOfADecisionIsTriedAgainstItsGuard(t *testing.T) {
	rows := guardedFields()
	for field := range reflect.TypeFor[policy.Decision]().Fields() {
		tries := func(row guarded) bool {
			return row.field == field.Name && !reflect.ValueOf(*row.decision).FieldByIndex(field.Index).IsZero()
		}
		if field.IsExported() && !slices.ContainsFunc(rows, tries) {
			t.Errorf("Decision.%s needs a guard, and a row in guardedFields whose decision sets it", field.Name)
		}
	}
}

func TestNoRefusedDecisionHasItsEffect(t *testing.T) {
	for _, row := range guardedFields() {
		t.Run(row.field+" refused by "+row.guard, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { row.try(t, row.decision, row.refused, row.without) })
		})
		t.Run(row.field+" allowed by "+row.guard, func(t *testing.T) {
			row.meanwhile = nil
			synctest.Test(t, func(t *testing.T) { row.try(t, cmp.Or(row.milder, row.decision), row.allowed, row.with) })
		})
	}
}

func (row guarded) try(t *testing.T, d *policy.Decision, keys, effect string) {
	t.Helper()
	all, err := cases.Read(write(t, keys))
	if err != nil {
		t.Fatal(err)
	}
	module, err := plugins.OpenBuiltin(decidesAt{row.at, d}, plugins.Options{})
	if err != nil {
		t.Fatal(err)
	}
	l := alone(all[0], module, false)
	s := newCaseRun(all[0], l, &transcript{})
	defer s.end(t.Context())
	if row.unscripted {
		s.core.Use(operation.Setup{Chain: chain.New(l.policies, nil), SeesMounts: true})
	}
	if row.meanwhile != nil {
		s.core.Clock = eventfulSleep{s, row.meanwhile}
	}
	result := s.runCalls(t.Context())
	// That a refusal was traced does not show that it was obeyed, so only the effects count.
	result.Failures = slices.DeleteFunc(result.Failures, func(f Failure) bool { return strings.Contains(f.What, "under expect.refused") })
	if len(result.Failures) > 0 || len(l.problems) > 0 {
		t.Error(l.problems, result.details())
	}
	if row.effect != nil {
		if got := row.effect(t, s); got != effect {
			t.Errorf("the effect is %s, want %s", got, effect)
		}
	}
}

// eventfulSleep is a case's clock, on which something happens in each sleep.
type eventfulSleep struct {
	*caseRun
	meanwhile func(*caseRun)
}

func (c eventfulSleep) Sleep(ctx context.Context, d time.Duration) error {
	c.meanwhile(c.caseRun)
	return c.caseRun.Sleep(ctx, d)
}

const queueKey = "q"

// decidesAt makes one decision at one moment, whatever the call.
type decidesAt struct {
	at       chain.Moment
	decision *policy.Decision
}

func (p decidesAt) Configure(*policy.Setup) *policy.Manifest {
	hook := &policy.Hook{
		Methods: method.Names(), Facts: []policy.Fact{policy.Fact_MOUNTS, policy.Fact_NOTES, policy.Fact_COUNTERS, policy.Fact_FINDING},
		Before: p.at == chain.Before || p.decision.Pause != nil, AfterSuccess: p.at == chain.AfterSuccess, AfterFailure: p.at == chain.AfterFailure,
	}
	if p.at == chain.Watch {
		hook.WatchMs = time.Second.Milliseconds()
	}
	return &policy.Manifest{Name: "p", Hooks: []*policy.Hook{hook}, Counters: []string{"listed"}}
}

func (p decidesAt) Decide(e *policy.Event) *policy.Decision {
	d := p.decision.CloneVT()
	if d.Pause != nil && e.Phase == policy.Phase_BEFORE {
		d = &policy.Decision{Schedule: &policy.Schedule{Queues: []*policy.Queue{{Key: queueKey}}}} // for it to pause
	}
	d.Reason = cmp.Or(d.Reason, "to try the guard")
	return d
}

// storedPins lists the journal's publishes, each as whether it is pinned read-only.
func storedPins(_ *testing.T, s *caseRun) string {
	var pinned []bool
	for _, r := range s.core.Book.All() {
		if r.Subject == method.Publish {
			pinned = append(pinned, r.Pins.Readonly)
		}
	}
	return fmt.Sprint(pinned)
}

// evictedPods kills the case's mount, and lets the real watch run for a while.
func evictedPods(t *testing.T, s *caseRun) string {
	s.mountTable.set(s.Decoded().Request.TargetPath, cases.PathState{State: cases.Dead})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	api := &apiServer{}
	watch.New(watch.Config{Core: s.core, Kubelet: noKubelet{}, Observer: s, Cluster: api, Notes: s.core.Notes, NodeName: "node"}).Run(ctx)
	return fmt.Sprint(api.evicted)
}

// apiServer has two pods, of which one must be spared.
type apiServer struct{ evicted []string }

func (*apiServer) Pods(context.Context) (map[string]guard.Pod, error) {
	pods := map[string]guard.Pod{}
	for _, uid := range []string{"web", "spared"} {
		pods[uid] = guard.Pod{UID: uid, Node: "node", Phase: "Running", Controller: "apps/ReplicaSet", ControllerUID: uid, Spared: uid == "spared"}
	}
	return pods, nil
}

func (*apiServer) Uses(context.Context, guard.Pod, string) (bool, error) { return true, nil }
func (*apiServer) Registered(context.Context) (bool, error)              { return true, nil }

func (a *apiServer) Evict(_ context.Context, pod guard.Pod) error {
	a.evicted = append(a.evicted, pod.UID)
	return nil
}
