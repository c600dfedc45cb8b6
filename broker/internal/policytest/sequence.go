package policytest

import (
	"context"
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/core/queue"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/slice"
)

// runCalls makes the case's calls in order, and checks each. A call that fails
// does not end the case, so that one run shows all the differences.
func (s *caseRun) runCalls(ctx context.Context) Result {
	first := s.Case
	result := Result{Name: first.Name, Line: first.Line, Failures: []Failure{}}
	var all, failing []string
	for _, c := range first.Calls() {
		failures, story := s.repeat(ctx, c)
		if all = append(all, story...); len(failures) > 0 {
			result.Failures, failing = append(result.Failures, failures...), append(failing, story...)
		}
	}
	if result.Passed, result.Transcript = len(result.Failures) == 0, all; !result.Passed {
		result.Transcript = failing
	}
	return result
}

// repeat makes one call as often as the case says, or until it fails. The story is that of its last time.
func (s *caseRun) repeat(ctx context.Context, c *cases.Case) (failures []Failure, story []string) {
	s.Case, s.driver.disk = c, nil
	label := ""
	for n := int64(1); n <= c.Times && len(failures) == 0 && ctx.Err() == nil; n++ {
		var got outcome
		if n == 1 {
			s.advance(c.After)
			got.impossible = s.arrange(ctx)
		} else {
			s.advance(c.Every)
			s.arrangePlaces()
		}
		if got.impossible == "" {
			got = s.makeCall(ctx)
		}
		failures, story = check(c, got), s.transcript.take()
		if label = fmt.Sprintf("call %d (%s, line %d)", c.Position, c.Method.Name, c.CallLine()); c.Times > 1 {
			label += fmt.Sprintf(", time %d of %d", n, c.Times)
		}
	}
	if c.Position == 0 {
		return failures, story
	}
	for i := range failures {
		failures[i].What = label + ": " + failures[i].What
	}
	return failures, append([]string{label + ":"}, slice.Map(story, func(line string) string { return "  " + line })...)
}

// advance moves the case's clock to the next call, which begins this long after
// the last one began, or else when that has ended. The journal is on the real
// clock, so its records are made older instead.
func (s *caseRun) advance(after time.Duration) {
	last, elapsed := s.began, s.elapsed
	after = max(after, elapsed)
	s.began, s.start, s.elapsed = time.Now(), s.start.Add(after), 0
	age := func(t *time.Time) {
		if !t.IsZero() {
			ago := last.Sub(*t)
			if ago < 0 {
				ago = -elapsed // it dates from the end of the last call
			}
			*t = s.began.Add(-ago - after)
		}
	}
	for _, r := range s.core.Book.All() {
		age(&r.Success.At)
		age(&r.Intent.Renewed)
		s.core.Book.Apply(r.Key, journal.Assumed(r))
	}
	*s.core.Budget = queue.Budget{} // it refills by the real clock
}
