package interrupt_test

import (
	"context"
	"flag"
	"testing"

	"pgregory.net/rapid"

	"github.com/csiward/csiward/broker/internal/core/interrupt"
)

func TestExactlyTheWaitsThatNoLongerStandAreFreed(t *testing.T) {
	type wait struct {
		err           func() error
		done          func()
		stands, ended bool
	}
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	background := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		var work interrupt.Work
		var waits []*wait
		anyWait := func(t *rapid.T) *wait {
			if len(waits) == 0 {
				t.Skip("there is no wait yet")
			}
			return waits[rapid.IntRange(0, len(waits)-1).Draw(t, "wait")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"begin": func(t *rapid.T) {
				w := &wait{stands: rapid.IntRange(0, 9).Draw(t, "stands") > 0}
				ctx, done := work.While(background, func() bool { return w.stands })
				w.err, w.done = func() error { return context.Cause(ctx) }, done
				waits = append(waits, w)
			},
			"end": func(t *rapid.T) {
				w := anyWait(t)
				w.done()
				w.ended = true
			},
			"bypass two": func(t *rapid.T) {
				first, second := anyWait(t), anyWait(t)
				first.stands, second.stands = false, false
				work.Reconsider()
			},
			"": func(t *rapid.T) {
				for i, w := range waits {
					if freed := w.err() == interrupt.ErrFreed; !w.ended && (freed == w.stands || w.stands && w.err() != nil) { //nolint:errorlint // the cause itself
						t.Fatalf("wait %d stands: %v, and has ended with %v", i, w.stands, w.err())
					}
				}
			},
		})
	})
}
