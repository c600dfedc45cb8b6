package simulation

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/plugins/policy"
)

func drawDecision(t *rapid.T, at chain.Moment) *policy.Decision {
	if oneIn(t, 20) {
		return nil
	}
	if oneIn(t, 25) {
		at = pick(t, chain.Before, chain.AfterSuccess, chain.AfterFailure) // most likely malformed
	}
	d := &policy.Decision{Reason: "hostile", Ground: pick(t, policy.Ground_ORDER, policy.Ground_PROOF, policy.Ground_SUSPICION)}
	switch at {
	case chain.Before:
		d.Edit, d.Reject, d.Schedule = maybe(t, 3, drawEdits), maybe(t, 8, drawError), maybe(t, 4, drawSchedule)
		d.Answer, d.SendEach, d.Undo, d.Restage = maybe(t, 4, drawAnswer), maybe(t, 5, drawSendEach), oneIn(t, 2), oneIn(t, 4)
	case chain.AfterSuccess:
		d.Fail, d.Undo, d.Pause = maybe(t, 3, drawError), oneIn(t, 6), maybe(t, 10, drawPause)
	case chain.AfterFailure:
		d.Retry, d.ReplaceError, d.Answer = maybe(t, 3, drawRetry), maybe(t, 2, drawError), maybe(t, 3, drawAnswer)
		d.Undo, d.Pause = oneIn(t, 2), maybe(t, 10, drawPause)
	}
	if oneIn(t, 6) {
		d.Notes = []*policy.NoteChange{drawNote(t, at)}
	}
	return d
}

func drawNote(t *rapid.T, at chain.Moment) *policy.NoteChange {
	c := &policy.NoteChange{Key: pick(t, "a", "b"), Clear: oneIn(t, 4), Shared: oneIn(t, 3), Number: pick[int64](t, 1, math.MaxInt64), KeepMs: drawMillis(t)}
	c.Summed, c.Provisional = !c.Shared && oneIn(t, 2), at == chain.Before && oneIn(t, 2)
	return c
}

func maybe[T any](t *rapid.T, n int, draw func(*rapid.T) *T) *T {
	if !oneIn(t, n) {
		return nil
	}
	return draw(t)
}

func drawAnswer(*rapid.T) *policy.Answer { return &policy.Answer{} }

func drawMillis(t *rapid.T) int64 {
	return pick[int64](t, 0, 1, 1, 300, 300, 20_000, 900_000, 900_000, math.MaxInt64, -1)
}

func drawPause(t *rapid.T) *policy.Pause { return &policy.Pause{Key: "q", ForMs: drawMillis(t)} }

func drawError(t *rapid.T) *policy.Error {
	return &policy.Error{Code: pick(t, policy.Code_INTERNAL, policy.Code_INTERNAL, policy.Code_NOT_FOUND, policy.Code_NOT_FOUND,
		policy.Code_UNAVAILABLE, policy.Code_RESOURCE_EXHAUSTED, policy.Code_ALREADY_EXISTS, policy.Code_CANCELLED)}
}

func drawEdits(t *rapid.T) *policy.Edits {
	return &policy.Edits{
		Readonly:         oneIn(t, 2),
		AddMountFlags:    pick(t, nil, nil, []string{"ro"}, []string{"ro"}, []string{"nodev"}, []string{"rw"}, []string{"nodev,rw"}, []string{`a="`, `",rw`}),
		RemoveMountFlags: pick(t, nil, nil, nil, []string{"noatime"}, []string{"rw"}, []string{"ro"}, []string{"noatime,ro"}, []string{"nodev"}),
		VolumeContext:    pick(t, nil, nil, nil, map[string]string{"k": "v"}),
		NodeId:           pick(t, "", "", "", aliasNode, theNode),
	}
}

func drawSendEach(t *rapid.T) *policy.SendEach {
	return &policy.SendEach{
		NodeIds:  pick(t, []string{theNode, aliasNode}, []string{theNode, aliasNode}, []string{aliasNode}, []string{theNode, ""}, []string{aliasNode, theNode}),
		Tolerate: pick(t, nil, []policy.Code{policy.Code_NOT_FOUND, policy.Code_INTERNAL}, []policy.Code{policy.Code_UNAVAILABLE, policy.Code_DEADLINE_EXCEEDED}),
	}
}

func drawRetry(t *rapid.T) *policy.Retry {
	return &policy.Retry{DelayMs: drawMillis(t), Edit: maybe(t, 3, drawEdits), SendEach: maybe(t, 6, drawSendEach)}
}

func drawSchedule(t *rapid.T) *policy.Schedule {
	s := &policy.Schedule{OutliveMs: drawMillis(t), Priority: pick[int32](t, 0, 1, -1)}
	if oneIn(t, 2) {
		s.Queues = []*policy.Queue{{Key: "q", Concurrency: pick[int32](t, 0, 1, 2), Reserved: pick[int32](t, 0, 0, 1, 2), PerSecond: pick(t, 0, 0, 1, 1e-9)}}
	}
	return s
}

// hostile plays a script, whatever the event.
type hostile struct {
	script   script
	nodeOnly bool
	turns    [3]atomic.Int32
}

func (h *hostile) Close() error { return nil }

func (h *hostile) Manifest() *policy.Manifest {
	m := &policy.Manifest{Name: "hostile", Hooks: []*policy.Hook{{
		Kinds:  []policy.Kind{policy.Kind_IDENTITY, policy.Kind_READ, policy.Kind_LIST, policy.Kind_CHANGE, policy.Kind_TEARDOWN},
		Before: len(h.script[chain.Before]) > 0, AfterSuccess: len(h.script[chain.AfterSuccess]) > 0, AfterFailure: len(h.script[chain.AfterFailure]) > 0,
		Facts: []policy.Fact{policy.Fact_PAST, policy.Fact_STALENESS, policy.Fact_ATTACHMENTS, policy.Fact_CAPACITY, policy.Fact_TOPOLOGY},
	}}}
	if h.nodeOnly {
		m.Hooks[0].Kinds, m.Hooks[0].Methods = nil, []string{stage, publish}
	}
	// Only a script with notes asks for them, so that other policies still decide side by side.
	if slices.ContainsFunc(slices.Concat(h.script[:]...), func(d *policy.Decision) bool { return len(d.GetNotes()) > 0 }) {
		m.Hooks[0].Facts = append(m.Hooks[0].Facts, policy.Fact_SHARED_NOTES)
	}
	return m
}

func (h *hostile) Decide(ctx context.Context, e *policy.Event) (*policy.Decision, error) {
	at := chain.AfterFailure
	if e.GetPhase() == policy.Phase_BEFORE {
		at = chain.Before
	} else if e.GetOutcome().GetCode() == policy.Code_OK {
		at = chain.AfterSuccess
	}
	if d := h.script[at][int(h.turns[at].Add(1)-1)%len(h.script[at])]; d != nil {
		d = d.CloneVT()
		for _, note := range d.Notes {
			note.Text = fmt.Sprint(e.GetRequest().GetSecrets()) // the disk looks for these
		}
		return d, nil
	}
	if !sleep(ctx, 250*time.Millisecond) {
		return nil, ctx.Err()
	}
	return nil, errors.New("the module hung")
}
