package turn

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func claims(group Group, places ...string) (all []Claim) {
	for _, place := range places {
		all = append(all, Claim{Resource{Location: place}, group})
	}
	return all
}

func take(ctx context.Context, ts *Turns, c []Claim) <-chan *Turn {
	got := make(chan *Turn, 1)
	go func() {
		if turn, err := ts.Take(ctx, c, false); err == nil {
			got <- turn
		}
	}()
	synctest.Wait()
	return got
}

func TestG2SharersDoNotStarveAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ts Turns
		ctx, leave := context.WithCancel(t.Context())
		holder := <-take(t.Context(), &ts, claims(1, "a"))
		alone, late := take(ctx, &ts, claims(Alone, "a")), take(t.Context(), &ts, claims(1, "a"))
		if len(alone)+len(late) != 0 || ts.Waiting() != 2 {
			t.Fatal("a later call did not wait")
		}
		leave()
		(<-late).End()
		holder.End()
		if len(ts.entries)+ts.Waiting() != 0 {
			t.Errorf("left behind: %v", ts.entries)
		}
	})
}

func TestG2WideningNeverDeadlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ts Turns
		a, b := <-take(t.Context(), &ts, claims(Alone, "a")), <-take(t.Context(), &ts, claims(Alone, "b"))
		both := take(t.Context(), &ts, claims(Alone, "a", "b"))
		widened := make(chan error)
		go func() { widened <- a.Widen(t.Context(), claims(Alone, "a", "b")) }()
		synctest.Wait()
		if err := b.Widen(t.Context(), claims(Alone, "a")); !errors.Is(err, ErrContested) {
			t.Fatalf("got %v", err)
		}
		b.End()
		if err := <-widened; err != nil || len(both) != 0 {
			t.Fatalf("widening: %v", err)
		}
		a.End()
		(<-both).End()
	})
}
