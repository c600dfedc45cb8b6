package simulation

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// ledger is what a simulation that judges as it runs has seen. Its owner's lock guards it.
type ledger struct {
	began      time.Time
	history    history
	violations []violation
	reached    map[string]bool
}

func newLedger() ledger { return ledger{began: time.Now(), reached: map[string]bool{}} }

func (l *ledger) record(format string, args ...any) {
	l.history = append(l.history, entry{time.Since(l.began), remark(fmt.Sprintf(format, args...))})
}

func (l *ledger) violate(rule, format string, args ...any) {
	l.violations = append(l.violations, violation{rule: rule, why: fmt.Sprintf(format, args...), index: len(l.history) - 1})
}

func (l *ledger) reach(event string, happened bool) {
	if happened {
		l.reached[event] = true
	}
}

// checkLedgers fails on a violation, and on an event that is rarer than once in so many histories.
func checkLedgers(t *testing.T, events []string, onceIn int, run func(*rapid.T) *ledger) {
	histories, reached := 0, map[string]int{}
	rapid.Check(t, func(rt *rapid.T) {
		l := run(rt)
		for _, v := range l.violations {
			if *onlyRule == "" || v.rule == *onlyRule {
				rt.Fatalf("%s\n%s", v, l.history[:v.index+1])
			}
		}
		histories++
		for name := range l.reached {
			reached[name]++
		}
	})
	for _, name := range events {
		t.Logf("%7d histories with %s", reached[name], name)
		if least := histories / onceIn; reached[name] < least {
			t.Errorf("only %d of %d histories have %s; want %d", reached[name], histories, name, least)
		}
	}
}

// drawQuietly hides the scenario in a function, so that rapid does not print it all.
func drawQuietly[S any](t *rapid.T, draw func(*rapid.T) S) S {
	return rapid.Custom(func(t *rapid.T) func() S {
		s := draw(t)
		return func() S { return s }
	}).Draw(t, "scenario")()
}
