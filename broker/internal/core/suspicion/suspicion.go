// Package suspicion counts the calls that policies have kept from the driver without proof, and lets go of a path when they are too many (G13).
package suspicion

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/interrupt"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// life is how long a count outlasts its last use. Callers repeat within 5 minutes.
	life = 10 * time.Minute
	// noticeableWait is the wait from which a call counts as held.
	noticeableWait = time.Second
	maxReason      = 1 << 10
)

// Counts are one driver's. They are stored beside its records.
type Counts struct {
	book, records *journal.Book
	now           func() time.Time
}

// Open returns the counts that belong to these records.
func Open(records *journal.Book, now func() time.Time) Counts {
	return Counts{records.Suspicions(), records, now}
}

// at returns the count that is stored for the key, unless it has expired.
func (c Counts) at(key journal.Key) (_ journal.Suspicion, found bool) {
	count := c.book.Get(key).Suspicion
	if count == nil {
		return journal.Suspicion{}, false
	}
	if c.now().Sub(count.Last) <= life {
		return *count, true
	}
	m := method.Find(string(key.Subject))
	inUse := m.SetsUp() && m.Node && !c.records.Get(journal.Key{Subject: m.Subject, Volume: key.Volume, Location: key.Location}).Success.IsZero()
	if count.LetGo.IsZero() || !inUse {
		return journal.Suspicion{}, false
	}
	return journal.Suspicion{Policy: count.Policy, Reason: count.Reason, Last: count.Last, LetGo: count.LetGo, Succeeded: true}, true
}

// Expire drops the counts that no longer matter.
func (c Counts) Expire() {
	for _, r := range c.book.All() {
		if _, found := c.at(r.Key); !found {
			c.book.Apply(r.Key, journal.Expired{Touched: r.Touched})
		}
	}
}

// LetGo is a path, or for a controller a volume and node, whose calls suspicion holds no more.
type LetGo struct {
	Method, Volume, Location string
	journal.Suspicion
}

// LetGo returns the stages and publishes that were let go and are not torn down, and other calls for 10 minutes.
func (c Counts) LetGo() (all []LetGo) {
	for _, r := range c.book.All() {
		if count, _ := c.at(r.Key); !count.LetGo.IsZero() {
			all = append(all, LetGo{string(r.Subject), r.Volume, r.Location, count})
		}
	}
	return all
}

// Call is one operation's part in the count of its path. Only that operation's goroutine uses it.
type Call struct {
	Counts
	known *evidence.Call
	// counted is set once the call counts.
	counted bool
	// awaitedSince is when the call began to wait for a mount on suspicion.
	awaitedSince time.Time
	// UndoDropped is set once Bound has dropped an undo of the call's.
	UndoDropped bool
}

// Any reports whether any path has a count. Mostly none has.
func (c Counts) Any() bool { return c.book.Len() > 0 }

// For returns the call's part.
func (c Counts) For(known *evidence.Call) Call { return Call{Counts: c, known: known} }

// Cause is a decision that may count. Its reason holds no secret.
type Cause struct {
	Policy, Reason string
	Ground         policy.Ground
}

// Bound returns what G13 leaves of an enforcing policy's decision, with the ground on which that is carried out.
// It is the only place where the core lets go, and letGo tells of that the first time. A decision
// is not final while its policy awaits a mount.
func (c *Call) Bound(l *chain.Link, d *policy.Decision, final bool, scrub func(string) string) (_ *policy.Decision, letGo *trace.Step) {
	if !c.known.Method.Changes() || !guard.Withholds(d) && !guard.Delays(d) {
		return d, nil
	}
	count := c.Count()
	earlier, location := count, ""
	if c.counted {
		earlier.Calls--
	}
	d = d.CloneVT()
	if d.Ground = guard.Ground(d, l.FromProfile, earlier, c.now()); d.Ground != policy.Ground_SUSPICION {
		return d, nil
	}
	if c.known.Method.SetsUp() {
		location = c.known.Key.Location
	}
	if !final && c.awaitedSince.IsZero() {
		c.awaitedSince = c.now()
	}
	refusal := guard.Suspicion(d, earlier, location, c.now())
	switch {
	case refusal == nil && final && guard.Withholds(d):
		c.suspect(Cause{l.Name, scrub(d.Reason), d.Ground}, cmp.Or(c.awaitedSince, c.now()))
	case refusal == nil:
	case !final && count.LetGo.IsZero(): // the mount that it waits for may yet come
	case count.LetGo.IsZero():
		count.LetGo, count.Policy, count.Reason = c.now(), l.Name, printable.Clip(scrub(d.Reason), maxReason)
		letGo = &trace.Step{
			Kind: trace.Enforced, Policy: l.Name, Action: trace.LetGo, Guarantee: refusal.Guarantee(),
			Reason: fmt.Sprintf("policy %q has no proof, and %s, so the call goes on as with no broker; it suspects: %s", l.Name, refusal.Reason(), count.Reason),
		}
		fallthrough
	default:
		c.Keep(count)
		c.UndoDropped = c.UndoDropped || d.Undo
		return guard.LetGo(d), letGo
	}
	return d, nil
}

// suspect counts the call, once however many decisions hold it.
func (c *Call) suspect(by Cause, since time.Time) {
	count := c.Count()
	count.OnlyUndos = by.Ground == policy.Ground_PROOF && (count.OnlyUndos || count.Calls == 0)
	if !c.counted {
		c.counted = true
		count.Calls++
	}
	if count.Since.IsZero() {
		count.Since = since
	}
	count.Policy, count.Reason = by.Policy, printable.Clip(by.Reason, maxReason)
	c.Keep(count)
}

// UndoEnded makes an undo that fails a suspicion, unless it was ordered. One that works ends a row of such failures.
func (c *Call) UndoEnded(by Cause, began time.Time, failed bool) {
	if failed && by.Ground != policy.Ground_ORDER {
		c.suspect(by, began)
	}
	switch count := c.Count(); {
	case !failed && count.OnlyUndos && count.LetGo.IsZero():
		c.counted = false
		c.book.Apply(c.ownKey(), journal.SuspicionChanged{})
	case count.Calls > 0 && count.UndoFailed != failed:
		count.UndoFailed = failed
		c.Keep(count)
	}
}

// While returns a context for a wait on suspicion. It ends, as a freed wait does, when the wait has lasted as long as it may.
func (c *Call) While(ctx context.Context, by Cause) (_ context.Context, done func()) {
	began := c.now()
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(guard.SuspicionLeft(c.Count(), began), func() { cancel(interrupt.ErrFreed) })
	return ctx, func() {
		if expired := !timer.Stop(); expired || c.now().Sub(began) >= noticeableWait {
			c.suspect(by, began)
		}
		cancel(nil)
	}
}

// Succeeded follows an OK. Only what status shows, or a publish starts from, is kept.
func (c *Call) Succeeded() {
	if !c.known.Method.Changes() || !c.Any() {
		return
	}
	end := func(key journal.Key, passOn bool) {
		count, found := c.at(key)
		if count.Succeeded, count.UndoFailed = true, false; !passOn {
			count.Calls, count.Since = 0, time.Time{}
		}
		kept := &count
		if !found || count.LetGo.IsZero() && count.Calls == 0 {
			kept = nil
		}
		c.book.Apply(key, journal.SuspicionChanged{Suspicion: kept})
	}
	end(c.ownKey(), c.known.Method.Name == policy.NodeStageVolume)
	if stage, _ := c.at(c.stageKey()); stage.Succeeded && c.known.Method.Name == policy.NodePublishVolume {
		end(c.stageKey(), false)
	}
	if c.known.Method.Opposite != nil && c.known.Method.Teardown() {
		c.book.Apply(c.key(c.known.Method.Opposite, c.known.Key.Location), journal.SuspicionChanged{})
	}
}

// Count returns the count for the call's path. A publish starts from
// that of its stage, so that a pod loses no more calls to both than to one.
func (c *Call) Count() journal.Suspicion {
	count, _ := c.at(c.ownKey())
	// A path that was let go stays so until its teardown, or each refresh would be held anew.
	if count.Succeeded && (count.LetGo.IsZero() || !c.known.Method.SetsUp() || !c.known.Method.Node) {
		count = journal.Suspicion{}
	}
	if count == (journal.Suspicion{}) && c.known.Method.Name == policy.NodePublishVolume {
		stage, _ := c.at(c.stageKey())
		count.Calls, count.Since = stage.Calls, stage.Since
	}
	return count
}

// Keep stores the count. It does not wait for the disk: a count that a crash loses costs one more call.
func (c *Call) Keep(count journal.Suspicion) {
	count.Last = c.now()
	c.book.Apply(c.ownKey(), journal.SuspicionChanged{Suspicion: &count})
}

func (c *Call) key(m *method.Method, location string) journal.Key {
	return journal.Key{Subject: method.Subject(m.Name), Volume: c.known.VolumeOrName(), Location: location}
}

func (c *Call) ownKey() journal.Key {
	return c.key(c.known.Method, interrupt.SubjectOf(c.known).Location)
}

func (c *Call) stageKey() journal.Key {
	return c.key(method.Find(policy.NodeStageVolume), evidence.KeyOf(method.Stage, c.known.Request).Location)
}
