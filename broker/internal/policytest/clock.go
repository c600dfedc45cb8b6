package policytest

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
)

// A caseRun is the core's clock. Its time passes only as the case says.

// answering lets the time of the driver's answer pass.
func (s *caseRun) answering(a cases.Answer) {
	if !s.enabled {
		return
	}
	if a.Delivery == cases.Died {
		s.shown.Deaths = nil // the core counts this one itself
	}
	for _, fact := range facts.All {
		if fact.In(&a.Shown) {
			fact.Copy(&s.shown, &a.Shown)
		}
	}
	if s.elapsed += a.Took; a.CallerLeaves {
		s.transcript.add("the caller gives up")
		s.leave()
	}
}

func (s *caseRun) Now() time.Time { return s.start.Add(s.elapsed) }

func (s *caseRun) Background(work func()) { work() }

func (s *caseRun) Sleep(ctx context.Context, d time.Duration) error {
	s.got.waits = append(s.got.waits, d)
	s.elapsed += d
	s.transcript.add("the broker waits %s", d)
	return ctx.Err()
}

// Await lets a late mount appear, if it comes within the limit.
func (s *caseRun) Await(_ context.Context, limit time.Duration, mounted func() bool) bool {
	limit = limit.Round(100 * time.Millisecond) // the core has taken off what the decisions took
	if late := s.mountTable.late; late != nil && late.After <= limit {
		limit = late.After
		s.mountTable.catchUp()
	}
	s.elapsed += limit
	s.transcript.add("the broker waits %s for the mount", limit)
	return mounted()
}

// caller is a context whose deadline comes closer only on the case's clock.
type caller struct {
	context.Context //nolint:containedctx // it is one
	caseRun         *caseRun
}

func (c caller) Deadline() (time.Time, bool) {
	return time.Now().Add(c.caseRun.Deadline - c.caseRun.elapsed), true
}
