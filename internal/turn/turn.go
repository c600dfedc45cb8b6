// Package turn keeps conflicting operations from being at the driver together
// (G2). They go in the order of their arrival.
package turn

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// ErrContested is returned where waiting could never end.
var ErrContested = errors.New("another call is waiting for this one to end")

// Claim says that an operation uses a resource. Two claims on a resource conflict
// unless they are of the same group; Alone is in no group.
type Claim struct {
	Resource Resource
	Group    Group
}

// Resource is what claims are made on.
type Resource struct{ Kind, Volume, Location string }

// Group is a set of claims that may be held together.
type Group int

// Alone conflicts with every other claim. Users number their groups from 1.
const Alone Group = 0

// Turns orders one driver's operations. The zero value is ready for use.
type Turns struct {
	mu      sync.Mutex
	entries map[Resource][]entry // in order of arrival
	waiting int
}

type entry struct {
	ticket *ticket
	group  Group
}

// ticket is one request for claims, granted all together.
type ticket struct {
	turn   *Turn
	claims []Claim
	// ahead lets it pass those who only wait.
	ahead   bool
	held    bool
	granted chan struct{}
}

// Turn is the claims that one operation holds.
type Turn struct {
	turns    *Turns
	tickets  []*ticket
	widening bool
}

// Take waits until the claims are free. With ahead, it waits only for those who
// hold them. Its error is that of ctx.
func (ts *Turns) Take(ctx context.Context, claims []Claim, ahead bool) (*Turn, error) {
	turn := &Turn{turns: ts}
	ts.mu.Lock()
	t := ts.enqueue(turn, claims, ahead)
	ts.mu.Unlock()
	if err := ts.await(ctx, t); err != nil {
		return nil, err
	}
	return turn, nil
}

// TakeIfFree returns nil if Take would wait.
func (ts *Turns) TakeIfFree(claims []Claim) *Turn {
	turn := &Turn{turns: ts}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.enqueue(turn, claims, false); !t.held {
		ts.withdraw(t)
		return nil
	}
	return turn
}

// Announce holds the claims without waiting, for an operation that is not
// ordered itself but that ordered ones must wait for.
func (ts *Turns) Announce(claims []Claim) *Turn {
	turn := &Turn{turns: ts}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.enqueue(turn, claims, false); !t.held {
		ts.grant(t)
	}
	return turn
}

// Widen adds claims to a turn. It fails with [ErrContested] rather than wait for
// a turn that is itself waiting to widen.
func (turn *Turn) Widen(ctx context.Context, claims []Claim) error {
	ts := turn.turns
	ts.mu.Lock()
	for _, c := range claims {
		for _, s := range ts.entries[c.Resource] {
			if s.ticket.turn != turn && s.ticket.turn.widening && conflict(c.Group, s.group) {
				ts.mu.Unlock()
				return ErrContested
			}
		}
	}
	turn.widening = true
	t := ts.enqueue(turn, claims, true)
	ts.mu.Unlock()

	err := ts.await(ctx, t)
	ts.mu.Lock()
	turn.widening = false
	ts.mu.Unlock()
	return err
}

// End gives up all the turn's claims.
func (turn *Turn) End() {
	turn.turns.mu.Lock()
	defer turn.turns.mu.Unlock()
	for len(turn.tickets) > 0 {
		turn.turns.withdraw(turn.tickets[0])
	}
}

// Waiting returns the number of operations that wait for a turn.
func (ts *Turns) Waiting() int {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return ts.waiting
}

func (ts *Turns) enqueue(turn *Turn, claims []Claim, ahead bool) *ticket {
	if ts.entries == nil {
		ts.entries = map[Resource][]entry{}
	}
	t := &ticket{turn: turn, claims: claims, ahead: ahead, granted: make(chan struct{})}
	turn.tickets = append(turn.tickets, t)
	ts.waiting++
	for _, c := range claims {
		at := len(ts.entries[c.Resource])
		if ahead {
			at = 0
		}
		ts.entries[c.Resource] = slices.Insert(ts.entries[c.Resource], at, entry{t, c.Group})
	}
	if ts.free(t) {
		ts.grant(t)
	}
	return t
}

func (ts *Turns) await(ctx context.Context, t *ticket) error {
	select {
	case <-t.granted:
	case <-ctx.Done():
	}
	// Checked in both cases: a waiter whose caller has gone must not go on.
	err := ctx.Err()
	if err != nil {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		ts.withdraw(t)
	}
	return err
}

// free reports whether no holder, and no waiter in front of t, conflicts with it.
func (ts *Turns) free(t *ticket) bool {
	for _, c := range t.claims {
		inFront := !t.ahead
		for _, s := range ts.entries[c.Resource] {
			if s.ticket == t {
				inFront = false
			} else if s.ticket.turn != t.turn && (inFront || s.ticket.held) && conflict(c.Group, s.group) {
				return false
			}
		}
	}
	return true
}

func conflict(a, b Group) bool { return a != b || a == Alone }

func (ts *Turns) grant(t *ticket) {
	t.held = true
	ts.waiting--
	close(t.granted)
}

func (ts *Turns) withdraw(t *ticket) {
	if !t.held {
		ts.waiting--
	}
	t.turn.tickets = slices.DeleteFunc(t.turn.tickets, func(other *ticket) bool { return other == t })
	for _, c := range t.claims {
		ts.entries[c.Resource] = slices.DeleteFunc(ts.entries[c.Resource], func(s entry) bool { return s.ticket == t })
		if len(ts.entries[c.Resource]) == 0 {
			delete(ts.entries, c.Resource)
		}
	}
	for _, c := range t.claims {
		for _, s := range ts.entries[c.Resource] {
			if !s.ticket.held && ts.free(s.ticket) {
				ts.grant(s.ticket)
			}
		}
	}
}
