package simulation

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/plugins/policy"
)

// asDecision reads bytes as the module hosts do. What does not decode is a broken module.
func asDecision(encoded []byte) *policy.Decision {
	d := &policy.Decision{}
	if d.UnmarshalVT(encoded) != nil {
		return nil
	}
	return d
}

// FuzzDecision has a module give arbitrary bytes as its decisions, in the scenario that the seed names.
func FuzzDecision(f *testing.F) {
	edit := &policy.Edits{Readonly: true, AddMountFlags: []string{"ro", "x,rw", "\xff"}, RemoveMountFlags: []string{"ro", "noatime"}, NodeId: " "}
	each := &policy.SendEach{NodeIds: []string{theNode, aliasNode}, Tolerate: []policy.Code{policy.Code_INTERNAL, 99}}
	queued := &policy.Schedule{OutliveMs: 1 << 62, Queues: []*policy.Queue{{Key: "q", Concurrency: 1, Reserved: 1, PerSecond: 0.1}}}
	notFound := &policy.Error{Code: policy.Code_NOT_FOUND}
	for i, decisions := range [][3]*policy.Decision{
		{{}, {}, {}},
		{{Edit: edit}, {}, {Retry: &policy.Retry{Edit: edit}}},
		{{Edit: &policy.Edits{Readonly: true, AddMountFlags: []string{"ro"}}}, {}, {Undo: true}},
		{{Answer: &policy.Answer{ReplyJson: "{}"}}, {}, {Answer: &policy.Answer{}}},
		{{Reject: notFound}, {}, {}},
		{{Undo: true, Restage: true}, {Fail: notFound, Undo: true}, {Undo: true, ReplaceError: notFound}},
		{{SendEach: each, Schedule: queued}, {Pause: &policy.Pause{Key: "q", ForMs: 1000}}, {Retry: &policy.Retry{DelayMs: 100, SendEach: each}}},
		{{Reject: &policy.Error{}}, {EditReply: &policy.ReplyEdits{AddCapabilities: []string{"?"}, MaxVolumesPerNode: -1}}, {Fail: notFound}},
	} {
		var encoded [3][]byte
		for at, d := range decisions {
			d.Reason = "seed"
			var err error
			if encoded[at], err = d.MarshalVT(); err != nil {
				f.Fatal(err)
			}
		}
		for seed := range uint16(4) {
			f.Add(encoded[0], encoded[1], encoded[2], seed%2 == 0, uint16(i)*4+seed)
		}
	}
	f.Add([]byte{0xff}, []byte{0x0a, 0x7f}, []byte("not protobuf"), false, uint16(0))

	scenarios := rapid.Custom(drawScenario)
	f.Fuzz(func(t *testing.T, before, afterSuccess, afterFailure []byte, granted bool, seed uint16) {
		module := use{hostile: script{
			chain.Before:       {asDecision(before), {}}, // Every other call gets past it.
			chain.AfterSuccess: {asDecision(afterSuccess), {}},
			chain.AfterFailure: {asDecision(afterFailure)},
		}}
		if granted {
			module.grants = allGrants()
		}
		s := scenarios.Example(int(seed))
		s.setup.uses = append([]use{module}, s.setup.uses...)
		s.steps = slices.DeleteFunc(s.steps, func(s step) bool { return s.action == reload })
		h := run(t, s)
		if _, account := verdict(s, h, check(s.volumes, h)); account != "" {
			t.Fatal(account)
		}
	})
}
