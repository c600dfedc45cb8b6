package operation

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// suspicionLife is how long a count outlasts its last use. Callers repeat within 5 minutes.
	suspicionLife = 10 * time.Minute
	// noticeableWait is the wait from which a call counts as held.
	noticeableWait = time.Second
	maxReason      = 1 << 10
)

// bound returns what G13 leaves of an enforcing policy's decision, with the ground on which
// that is carried out. It is the only place where the core lets go.
func (o *operation) bound(l *chain.Link, d *policy.Decision, final bool) *policy.Decision {
	if !o.Method.Changes() || !guard.Withholds(d) && !guard.Delays(d) {
		return d
	}
	count := o.suspicion()
	earlier, location := count, ""
	if o.suspected {
		earlier.Calls--
	}
	d = d.CloneVT()
	if d.Ground = guard.Ground(d, l.FromProfile, earlier, o.core.Now()); d.Ground != policy.Ground_SUSPICION {
		return d
	}
	if o.Method.SetsUp() {
		location = o.known.Key.Location
	}
	if !final && o.awaitedSince.IsZero() {
		o.awaitedSince = o.core.Now()
	}
	refusal := guard.Suspicion(d, earlier, location, o.core.Now())
	switch {
	case refusal == nil && final && guard.Withholds(d):
		o.suspect(decided{l, d}, cmp.Or(o.awaitedSince, o.core.Now()))
	case refusal == nil:
	case !final && count.LetGo.IsZero(): // the mount that it waits for may yet come
	case count.LetGo.IsZero():
		count.LetGo, count.Policy, count.Reason = o.core.Now(), l.Name, printable.Clip(o.scrub(d.Reason), maxReason)
		o.traced.Step(trace.Step{
			Kind: trace.Enforced, Policy: l.Name, Action: trace.LetGo, Guarantee: refusal.Guarantee(),
			Reason: fmt.Sprintf("policy %q has no proof, and %s, so the call goes on as with no broker; it suspects: %s", l.Name, refusal.Reason(), count.Reason),
		})
		fallthrough
	default:
		o.keepSuspicion(count)
		o.undoDropped = o.undoDropped || d.Undo
		return guard.LetGo(d)
	}
	return d
}

// suspect counts the call, once however many decisions hold it.
func (o *operation) suspect(d decided, since time.Time) {
	count := o.suspicion()
	count.OnlyUndos = d.Ground == policy.Ground_PROOF && (count.OnlyUndos || count.Calls == 0)
	if !o.suspected {
		o.suspected = true
		count.Calls++
	}
	if count.Since.IsZero() {
		count.Since = since
	}
	count.Policy, count.Reason = d.by.Name, printable.Clip(o.scrub(d.Reason), maxReason)
	o.keepSuspicion(count)
}

// noteUndo makes an undo that fails a suspicion, unless it was ordered. One that works ends a row of such failures.
func (o *operation) noteUndo(d decided, began time.Time) {
	failed := o.undo == undoUnconfirmed
	if failed && d.Ground != policy.Ground_ORDER {
		o.suspect(d, began)
	}
	switch count := o.suspicion(); {
	case !failed && count.OnlyUndos && count.LetGo.IsZero():
		o.suspected = false
		o.core.suspicions.Apply(o.ownSuspicionKey(), journal.SuspicionChanged{})
	case count.Calls > 0 && count.UndoFailed != failed:
		count.UndoFailed = failed
		o.keepSuspicion(count)
	}
}

// whileSuspected returns a context for the plan's waits. It ends, with errFreed, when one on suspicion has lasted as long as it may.
func (o *operation) whileSuspected(ctx context.Context) (held context.Context, done func()) {
	waiter := o.suspecter
	if waiter.by == nil {
		return ctx, func() {}
	}
	began := o.core.Now()
	held, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(guard.SuspicionLeft(o.suspicion(), began), func() { cancel(errFreed) })
	return held, func() {
		if expired := !timer.Stop(); expired || o.core.Now().Sub(began) >= noticeableWait {
			o.suspect(waiter, began)
		}
		cancel(nil)
	}
}

func (o *operation) suspicionKey(m *method.Method, location string) journal.Key {
	return journal.Key{Subject: method.Subject(m.Name), Volume: o.VolumeOrName(), Location: location}
}

func (o *operation) ownSuspicionKey() journal.Key {
	return o.suspicionKey(o.Method, o.flightSubject().Location)
}

func (o *operation) stageSuspicionKey() journal.Key {
	return o.suspicionKey(method.Find(policy.NodeStageVolume), o.stageKey().Location)
}

// suspicion returns the count for the call's path. A publish starts from
// that of its stage, so that a pod loses no more calls to both than to one.
func (o *operation) suspicion() journal.Suspicion {
	count, _ := o.core.suspicionAt(o.ownSuspicionKey())
	// A path that was let go stays so until its teardown, or each refresh would be held anew.
	if count.Succeeded && (count.LetGo.IsZero() || !o.setsUpPath()) {
		count = journal.Suspicion{}
	}
	if count == (journal.Suspicion{}) && o.Method.Name == policy.NodePublishVolume {
		stage, _ := o.core.suspicionAt(o.stageSuspicionKey())
		count.Calls, count.Since = stage.Calls, stage.Since
	}
	return count
}

func (o *operation) setsUpPath() bool { return o.Method.SetsUp() && o.Method.Node }

// keepSuspicion does not wait for the disk: a count that a crash loses costs one more call.
func (o *operation) keepSuspicion(count journal.Suspicion) {
	count.Last = o.core.Now()
	o.core.suspicions.Apply(o.ownSuspicionKey(), journal.SuspicionChanged{Suspicion: &count})
}

// endSuspicion follows an OK. Only what status shows, or a publish starts from, is kept.
func (o *operation) endSuspicion() {
	if !o.Method.Changes() || o.core.suspicions.Len() == 0 {
		return
	}
	end := func(key journal.Key, passOn bool) {
		count, found := o.core.suspicionAt(key)
		if count.Succeeded, count.UndoFailed = true, false; !passOn {
			count.Calls, count.Since = 0, time.Time{}
		}
		kept := &count
		if !found || count.LetGo.IsZero() && count.Calls == 0 {
			kept = nil
		}
		o.core.suspicions.Apply(key, journal.SuspicionChanged{Suspicion: kept})
	}
	end(o.ownSuspicionKey(), o.Method.Name == policy.NodeStageVolume)
	if stage, _ := o.core.suspicionAt(o.stageSuspicionKey()); stage.Succeeded && o.Method.Name == policy.NodePublishVolume {
		end(o.stageSuspicionKey(), false)
	}
	if o.Method.Opposite != nil && o.Method.Teardown() {
		o.core.suspicions.Apply(o.suspicionKey(o.Method.Opposite, o.known.Key.Location), journal.SuspicionChanged{})
	}
}

// suspicionAt returns the count that is stored for the key, unless it has expired.
func (c *Core) suspicionAt(key journal.Key) (_ journal.Suspicion, found bool) {
	count := c.suspicions.Get(key).Suspicion
	if count == nil {
		return journal.Suspicion{}, false
	}
	if c.Now().Sub(count.Last) <= suspicionLife {
		return *count, true
	}
	m := method.Find(string(key.Subject))
	inUse := m.SetsUp() && m.Node && !c.Book.Get(journal.Key{Subject: m.Subject, Volume: key.Volume, Location: key.Location}).Success.IsZero()
	if count.LetGo.IsZero() || !inUse {
		return journal.Suspicion{}, false
	}
	return journal.Suspicion{Policy: count.Policy, Reason: count.Reason, Last: count.Last, LetGo: count.LetGo, Succeeded: true}, true
}

func (c *Core) expireSuspicions() {
	for _, r := range c.suspicions.All() {
		if _, found := c.suspicionAt(r.Key); !found {
			c.suspicions.Apply(r.Key, journal.Expired{Touched: r.Touched})
		}
	}
}

// LetGo is a path, or for a controller a volume and node, whose calls suspicion holds no more.
type LetGo struct {
	Method, Volume, Location string
	journal.Suspicion
}

// LetGo returns the stages and publishes that were let go and are not torn down, and other calls for 10 minutes.
func (c *Core) LetGo() (all []LetGo) {
	for _, r := range c.suspicions.All() {
		if count, _ := c.suspicionAt(r.Key); !count.LetGo.IsZero() {
			all = append(all, LetGo{string(r.Subject), r.Volume, r.Location, count})
		}
	}
	return all
}
