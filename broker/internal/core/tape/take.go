package tape

import (
	"bytes"
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/redact"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// Take records one operation. It stands in front of the operation's trace and
// of its mount table, and keeps what passes by: it asks nothing of the driver
// or the kernel itself. Only the operation's goroutine uses it. A nil one ignores Sent and Saw.
type Take struct {
	trace.Operation
	evidence.Mounts

	known *facts.Call
	call  *Call
}

// secretsMark is how many bytes of the secrets' keyed hash the tape keeps.
const secretsMark = 8

// Start begins a take, before any policy is asked. began is when the call had its turn.
func Start(ctx context.Context, began time.Time, known *facts.Call, traced trace.Operation) *Take {
	secrets := known.SecretsDigest()
	c := &Call{Method: known.Method, Began: began, Last: began, Times: 1, Secrets: secrets[:min(len(secrets), secretsMark)]}
	c.Pod, c.PodUnknown = known.Call.Call.Pod, known.UnknownPod != nil
	if deadline, ok := ctx.Deadline(); ok {
		c.Deadline = max(deadline.Sub(began), time.Millisecond)
	}
	if known.Method.Subject != "" {
		c.Past = pastOf(known)
	}
	return &Take{Operation: traced, Mounts: known.Mounts, known: known, call: c}
}

func pastOf(known *facts.Call) Past {
	r := known.Record()
	past := Past{Succeeded: r.Success.At, Pins: r.Pins, AttachedAs: r.AttachedAs, Attempted: r.Intent.First, InDoubt: known.InDoubt(r)}
	if known.Method.Node {
		past.OldRecord = oldRecord(r)
	}
	if known.Method.Subject == method.Publish {
		stage := known.Book.Get(evidence.KeyOf(method.Stage, known.Request))
		past.Staged, past.OldStage = known.Request.StagingPath == "" || !stage.Success.IsZero(), oldRecord(stage)
	}
	switch setUp := known.Request; {
	case known.Method.Teardown() && r.Exists():
		past.SetUp, _ = (&policy.Request{ // it never fails
			AccessMode: setUp.AccessMode, AccessType: setUp.AccessType, FsType: setUp.FsType, VolumeContext: setUp.VolumeContext, StagingPath: setUp.StagingPath,
		}).MarshalVT()
	case !r.Success.IsZero():
		past.ArgumentsChanged, past.SecretsChanged = r.Success.Arguments != known.Arguments(), r.Success.Secrets != known.SecretsDigest()
	}
	return past
}

func oldRecord(r journal.Record) string {
	switch {
	case !r.Exists() || !r.Success.IsZero():
		return ""
	case r.LeftMount:
		return "mounted"
	default:
		return "empty"
	}
}

// Bypassed records the policies that are bypassed. If one is asked all the same, the bypass has left it its orders.
func (t *Take) Bypassed(names []string, asked []*chain.Link) {
	all := len(names)
	t.call.Bypassed = slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(asked, func(l *chain.Link) bool { return l.Name == name })
	})
	t.call.BypassAll = len(t.call.Bypassed) < all
}

// Suspected records the count of G13 that the call starts from.
func (t *Take) Suspected(count journal.Suspicion) {
	switch past := &t.call.Past; {
	case !count.LetGo.IsZero():
		past.SuspectedCalls, past.SuspectedFor = max(count.Calls, 1), time.Hour
	case count.Calls > 0:
		past.SuspectedCalls, past.SuspectedFor = count.Calls, t.call.Began.Sub(count.Since)
	}
}

// Step records a step, and passes it on.
func (t *Take) Step(s trace.Step) {
	switch c := t.call; {
	case s.Late: // the call is on the tape already
	case s.Kind == trace.Sent && s.Action != "lookup":
		c.RPCs = append(c.RPCs, RPC{
			Method: method.Find(s.Method), Delivery: s.Delivery, Code: s.Code, Message: s.Message, Took: s.Took, instance: wire.InstanceID(s.Instance),
		})
	case s.Kind == trace.Decided:
		c.Decisions = append(c.Decisions, Decision{s.Policy, s.Action})
	case s.Kind == trace.Refused:
		c.Refused = append(c.Refused, s.Guarantee)
	case s.Kind == trace.Broke && c.Broken == "":
		c.Broken = s.Reason
	}
	if !s.Late && strings.Contains(s.Reason, call.VolumeUnreadable) {
		t.call.VolumeUnknown = true
	}
	t.Operation.Step(s)
}

// Sent adds the messages of the RPC that was traced last. secrets are those of its request.
func (t *Take) Sent(request []byte, result wire.Result, secrets redact.Secrets, callerLeft bool) {
	if t == nil {
		return
	}
	rpc := &t.call.RPCs[len(t.call.RPCs)-1]
	rpc.CallerLeft, rpc.Reply = callerLeft && !result.OK(), clean(rpc.Method.NewReply, result.Body, secrets)
	if rpc.Method != t.call.Method || !bytes.Equal(request, t.known.Body) {
		rpc.Request = clean(rpc.Method.NewRequest, request, secrets)
	}
}

// clean returns a copy of a message without the call's secrets, wherever they stand in it.
func clean(empty func() proto.Message, body []byte, secrets redact.Secrets) []byte {
	if len(body) == 0 {
		return bytes.Clone(body)
	}
	m := empty()
	err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, m)
	// A reply, or a policy's edit, can bring credentials that the request did not have.
	if own := redact.ForStorage(m); !own.Any() && !secrets.Any() {
		return bytes.Clone(body)
	} else if err != nil {
		return nil
	}
	redact.EditValues(m, func(_, value string) string {
		if value == redact.Mask {
			return value
		}
		return strings.ToValidUTF8(secrets.Scrub(value), "\uFFFD")
	})
	cleaned, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m) // it was decoded, so it encodes
	return cleaned
}

// Look records what is at the call's paths.
func (t *Take) Look(path string) mounts.PathState {
	state := t.Mounts.Look(path)
	if place, after := t.placeOf(path); place != nil && (after || place.State == "") {
		elsewhere := place.Elsewhere && state.Mounted
		*place = t.describe(path, state)
		place.Elsewhere = elsewhere
	}
	return state
}

// BoundElsewhere records that a mount at one of the call's paths is mounted at another too, which can forbid an undo.
func (t *Take) BoundElsewhere(state mounts.PathState) bool {
	bound := t.Mounts.BoundElsewhere(state)
	for _, path := range []string{t.known.Request.TargetPath, t.known.Request.StagingPath} {
		if place, _ := t.placeOf(path); bound && place != nil && state.Top != nil && state.Top.Point == cmp.Or(place.Point, path) {
			place.Elsewhere = true
		}
	}
	return bound
}

// PassedBy records that another call has been at the path since the last one on the tape.
func (t *Take) PassedBy() { t.call.Past.PassedBy = true }

// placeOf returns where a look at the path belongs: with the latest RPC that
// could change the path, or else with the facts before the call.
func (t *Take) placeOf(path string) (place *Place, after bool) {
	r, subject := t.known.Request, method.Publish
	switch place = &t.call.Target; {
	case r.TargetPath != "" && filepath.Clean(path) == filepath.Clean(r.TargetPath):
	case r.StagingPath != "" && filepath.Clean(path) == filepath.Clean(r.StagingPath):
		place, subject = &t.call.Staging, method.Stage
	default:
		return nil, false
	}
	for i := len(t.call.RPCs) - 1; i >= 0; i-- {
		if rpc := &t.call.RPCs[i]; rpc.Method.Subject == subject && rpc.Delivery != policy.Delivery_UNSENT {
			return &rpc.Leaves, true
		}
	}
	return place, false
}

// describe copies its texts, since they are parts of a whole mount table.
func (t *Take) describe(path string, state mounts.PathState) Place {
	switch {
	case !state.Evidence:
		return Place{State: "unseen"}
	case !state.Mounted:
		return Place{State: [...]string{mounts.Filled: "filled", mounts.Empty: "empty", mounts.Absent: "absent", mounts.DeviceNode: "deviceNode"}[state.Content]}
	case state.Top == nil:
		return Place{State: "mounted"}
	}
	options := func(all []string) string {
		joined := strings.Clone(strings.Join(all, ","))
		if t.known.Secrets.Any() && t.known.Secrets.Within([]byte(joined)) {
			return t.known.Secrets.Scrub(joined)
		}
		return joined
	}
	top := state.Top
	place := Place{
		State: "mounted", FsType: strings.Clone(top.FsType), Device: strings.Clone(top.Device), ParentDevice: strings.Clone(state.ParentDevice),
		Options: options(top.Options), SuperOptions: options(top.SuperOptions),
	}
	if top.Point != path {
		place.Point = strings.Clone(top.Point)
	}
	return place
}

// Saw records those of the wanted facts that neither the journal nor a look has shown.
func (t *Take) Saw(policyName string, wanted chain.Facts, f *policy.Facts) {
	if t == nil {
		return
	}
	c := t.call
	t.probed(t.known.Request.TargetPath, f.GetTarget())
	t.probed(t.known.Request.StagingPath, f.GetStaging())
	for i := range facts.All {
		switch fact := &facts.All[i]; {
		case !wanted.Has(fact.Fact):
		case fact.Taped == facts.OnceACall && fact.In(f) && !fact.In(c.Shown.open):
			c.Shown.keep(fact, f)
		case fact.Taped == facts.EachAttempt:
			t.sinceAttempt().keep(fact, f)
		case fact.Taped == facts.EachPolicy && fact.In(f) && !slices.ContainsFunc(c.Own, func(own Shown) bool { return own.Policy == policyName }):
			c.Own = append(c.Own, Shown{Policy: policyName})
			c.Own[len(c.Own)-1].keep(fact, f)
		}
	}
}

// sinceAttempt returns what was shown since the latest attempt, or else before the first.
func (t *Take) sinceAttempt() *Shown {
	for i := len(t.call.RPCs) - 1; i >= 0; i-- {
		if rpc := &t.call.RPCs[i]; rpc.Method == t.call.Method {
			return &rpc.Shown
		}
	}
	return &t.call.Shown
}

func (t *Take) probed(path string, m *policy.Mount) {
	// A case states damage as the newest kernels show it.
	if word := [...]string{policy.Damage_TURNED_READ_ONLY: "emergency_ro", policy.Damage_SHUT_DOWN: "shutdown"}[m.GetDamage()]; word != "" {
		if place, _ := t.placeOf(path); place != nil && !strings.Contains(place.SuperOptions, word) {
			place.SuperOptions += "," + word
		}
	}
	if health := m.GetHealth(); health == policy.Health_STALE || health == policy.Health_HUNG {
		if place, _ := t.placeOf(path); place != nil {
			place.State = strings.ToLower(health.String())
			if health == policy.Health_STALE && strings.HasPrefix(m.GetFsType(), "fuse") {
				place.State = "dead"
			}
		}
	}
}

// Finish puts the call on the tape, under its volume's ID or name. One that ended
// before the driver or a policy had a say, as when its caller left, is not kept.
func (t *Take) Finish(tape *Tape, volume string, result wire.Result, scrubbedMessage string) {
	c, secrets := t.call, t.known.Secrets
	if len(c.RPCs) == 0 && c.Broken == "" && !slices.ContainsFunc(c.Decisions, func(d Decision) bool { return d.Action == chain.Reject || d.Action == chain.Answer }) {
		return
	}
	if len(t.known.Body) > maxCallBytes {
		if len(volume) <= maxCallBytes {
			tape.add(volume, "", nil)
		}
		return
	}
	if c.Request = t.known.RedactedBody(); secrets.Within(c.Request) {
		c.Request = clean(c.Method.NewRequest, c.Request, secrets)
	}
	c.Code, c.Message, c.Succeeded = result.Code(), scrubbedMessage, c.Method.Subject != "" && !t.known.Record().Success.IsZero()
	c.Reply = clean(c.Method.NewReply, result.Body, secrets)
	c.Shown.seal()
	for i := range c.Own {
		c.Own[i].seal()
	}
	for i, rpc := range c.RPCs {
		c.RPCs[i].Shown.seal()
		c.RPCs[i].Died = rpc.Delivery == policy.Delivery_LOST && rpc.instance != "" && t.known.Instances.Gone(rpc.instance)
	}
	created := ""
	if c.Method.Name == policy.CreateVolume && result.OK() {
		created = call.CreatedID(c.Method, result.Body)
	}
	if c.size() > maxCallBytes {
		c, created = nil, ""
	}
	tape.add(volume, created, c)
}
