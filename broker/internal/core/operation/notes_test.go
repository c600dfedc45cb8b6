package operation_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// noter decides before each call, with these facts.
type noter struct {
	facts []policy.Fact
	decider
}

func (n noter) Configure(*policy.Setup) *policy.Manifest {
	return &policy.Manifest{Counters: []string{"seen"}, Hooks: []*policy.Hook{{Methods: method.Names(), Before: true, Facts: n.facts}}}
}

func (r *rig) noting(fact policy.Fact, decide decider) chain.Policy {
	return r.load("noter", noter{[]policy.Fact{fact}, decide}, "")
}

// admitting lets this many names be created, and takes its time over each decision.
func (r *rig) admitting(limit int64) chain.Policy {
	return r.noting(policy.Fact_SHARED_NOTES, func(e *policy.Event) *policy.Decision {
		if time.Sleep(time.Millisecond); e.Method != policy.CreateVolume || e.VolumeNote("place") != nil {
			return nil
		}
		if e.Total("place") >= limit {
			return policy.Reject(policy.Code_RESOURCE_EXHAUSTED, "full")
		}
		return policy.Remember(&policy.NoteChange{Key: "place", Number: 1, Summed: true, Provisional: true})
	})
}

func createOf(name string) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{Name: name, VolumeCapabilities: []*csi.VolumeCapability{capability()}}
}

func createdAs(id string) cue {
	return cue{reply: &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: id}}}
}

func TestNotes(t *testing.T) {
	test(t, "decisions on one note go one at a time, and outlast a crash", func(r *rig) {
		r.use(r.admitting(5))
		var calls sync.WaitGroup
		for i := range 300 {
			calls.Go(func() { r.send(r.Context(), createOf(fmt.Sprint(i))) })
		}
		if calls.Wait(); len(r.takeSent()) != 5 {
			r.Error("the driver did not get exactly 5 creates")
		}
		r.crash()
		r.call(createOf("more"), codes.ResourceExhausted)
	})
	test(t, "decisions for one volume go one at a time, and others do not wait", func(r *rig) {
		r.use(r.noting(policy.Fact_NOTES, func(e *policy.Event) *policy.Decision {
			time.Sleep(time.Second)
			return policy.Remember(&policy.NoteChange{Key: "calls", Number: e.VolumeNote("calls").GetNumber() + 1})
		}))
		began := time.Now()
		var calls sync.WaitGroup
		for i := range 6 {
			calls.Go(func() { r.call(&csi.ControllerGetVolumeRequest{VolumeId: fmt.Sprint(i % 2)}, codes.OK) })
		}
		if calls.Wait(); r.core.Notes.Find("1")[0].Number != 3 || time.Since(began) != 3*time.Second {
			r.Errorf("after %s the note is %+v", time.Since(began), r.core.Notes.Find("1")[0])
		}
	})
	test(t, "a later rejection takes a provisional note back", func(r *rig) {
		r.use(r.admitting(1), r.deciding(policy.CreateVolume, chain.Before, policy.Reject(policy.Code_INVALID_ARGUMENT, "")))
		r.call(createOf("a"), codes.InvalidArgument)
		r.call(createOf("b"), codes.InvalidArgument)
	})
	test(t, "a delete under bypass frees the created volume's place", func(r *rig) {
		r.use(r.admitting(1))
		r.script(createdAs("id"))
		r.call(createOf("a"), codes.OK)
		r.bypassed.Store("noter", true)
		r.call(&csi.DeleteVolumeRequest{VolumeId: "id"}, codes.OK)
		r.bypassed.Clear()
		r.call(createOf("b"), codes.OK)
	})
	test(t, "what a policy noted while it observed never acts", func(r *rig) {
		observing := r.admitting(1)
		observing.Observe = true
		r.use(observing)
		r.call(createOf("a"), codes.OK)
		r.call(createOf("b"), codes.OK)
		if notes := r.core.Notes.All(); len(notes) != 1 || !notes[0].Observed {
			r.Errorf("it predicts nothing: %+v", notes)
		}
		r.use(r.admitting(1))
		r.call(createOf("c"), codes.OK)
	})
	test(t, "G8 secrets are scrubbed", func(r *rig) {
		p := r.noting(policy.Fact_NOTES, func(e *policy.Event) *policy.Decision {
			return policy.Remember(policy.SetNote("key "+e.Request.Secrets["k"], "text "+e.Request.Secrets["k"], 0))
		})
		p.Grants = []policy.Grant{policy.Grant_SECRETS}
		r.use(p)
		r.call(&csi.ControllerExpandVolumeRequest{VolumeId: volume, Secrets: map[string]string{"k": "hunter2"}}, codes.OK)
		if n := r.disk.stored()[0].Record.Note; n.Key != "key [redacted]" || n.Text != "text [redacted]" {
			r.Errorf("the disk holds %+v", n)
		}
	})
	test(t, "G11 a hung disk holds a call for half a second, and the note holds", func(r *rig) {
		r.use(r.noting(policy.Fact_NOTES, func(e *policy.Event) *policy.Decision {
			if e.VolumeNote("seen") != nil {
				return policy.Reject(policy.Code_NOT_FOUND, "seen")
			}
			return policy.Remember(policy.SetNote("seen", "", 0))
		}))
		hung := make(chan struct{})
		defer close(hung)
		r.disk.hang(hung)
		began, get := time.Now(), &csi.ControllerGetVolumeRequest{VolumeId: volume}
		r.call(get, codes.OK)
		if r.call(get, codes.NotFound); time.Since(began) != 500*time.Millisecond {
			r.Errorf("the calls took %s", time.Since(began))
		}
	})
	test(t, "G9 a decision that hangs on the notes does not hold a teardown", func(r *rig) {
		r.use(r.noting(policy.Fact_SHARED_NOTES, func(e *policy.Event) *policy.Decision {
			if e.Method == policy.CreateVolume {
				time.Sleep(30 * time.Second)
			}
			return nil
		}))
		defer r.begin(createOf("a"), codes.OK)()
		began := time.Now()
		if r.call(detach("node"), codes.OK); time.Since(began) != time.Second {
			r.Errorf("the detach took %s", time.Since(began))
		}
		synctest.Wait()
	})
}

func TestG9ADecisionPastALimitIsMalformedAndLosesNoNote(t *testing.T) {
	many := func(n int, shared bool) (changes []*policy.NoteChange) {
		for i := range n {
			changes = append(changes, &policy.NoteChange{Key: fmt.Sprint(i), Shared: shared})
		}
		return changes
	}
	for says, changes := range map[string][]*policy.NoteChange{
		"give it 1 to 128":        {{Key: strings.Repeat("k", 129)}},
		"the most is 1024":        {{Key: "k", Text: strings.Repeat("t", 1025)}},
		"0 to 3650 days":          {{Key: "k", KeepMs: (3650 * 24 * time.Hour).Milliseconds() + 1}},
		"not valid UTF-8":         {{Key: "\xff"}},
		"a note twice":            {{Key: "k"}, {Key: "k", Clear: true}},
		"more than 32 notes":      many(32, false),
		"16 notes for one volume": many(17, false),
		"add SHARED_NOTES":        many(1, true),
		"has 0 bytes":             {nil},
		"add COUNTERS":            nil,
	} {
		test(t, says, func(r *rig) {
			r.use(r.noting(policy.Fact_NOTES, func(e *policy.Event) *policy.Decision {
				if e.VolumeNote("kept") == nil {
					return policy.Remember(policy.SetNote("kept", "old", 0))
				}
				d := policy.Remember(append([]*policy.NoteChange{policy.ClearNote("kept")}, changes...)...)
				if changes == nil {
					d.Count = []string{"seen"}
				}
				return d
			}))
			r.call(attach("a"), codes.OK)
			r.wantText(r.call(attach("b"), codes.Unavailable), "malformed decision", says)
			if notes := r.core.Notes.All(); len(notes) != 1 || notes[0].Text != "old" {
				r.Errorf("the notes are %+v", notes)
			}
		})
	}
	test(t, "a counter that the manifest lacks", func(r *rig) {
		r.use(r.noting(policy.Fact_COUNTERS, func(e *policy.Event) *policy.Decision { return &policy.Decision{Count: []string{e.Request.NodeId}} }))
		r.call(attach("seen"), codes.OK)
		r.wantText(r.call(attach("node-7"), codes.Unavailable), "not among the manifest's counters")
	})
}
