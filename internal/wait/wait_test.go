package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsTimeOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if err := Sleep(ctx, time.Second); err != nil || time.Since(began) != time.Second {
			t.Errorf("got %v after %v, want nil after 1s", err, time.Since(began))
		}
		if err := Sleep(ctx, time.Hour); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 3*time.Second {
			t.Errorf("got %v after %v, want the deadline after 3s", err, time.Since(began))
		}
	})
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	var b Backoff
	for i, want := range []time.Duration{3, 6, 12, 20, 20} {
		if got := b.Next(3, 20); got != want {
			t.Errorf("wait %d is %d, want %d", i, got, want)
		}
	}
}

func TestHungWorkKeepsOnlyItsOwnKeyFromBeingTried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, disk := NewGuard(), make(chan struct{})
		hang := func() (int, error) { <-disk; return 1, nil }
		if _, err := Guarded(g, "a", time.Second, hang); !errors.Is(err, ErrNoAnswer) || errors.Is(err, ErrOverdue) {
			t.Errorf("the first try gives %v", err)
		}
		began := time.Now()
		if _, err := Guarded(g, "a", time.Second, hang); !errors.Is(err, ErrOverdue) || !errors.Is(err, ErrNoAnswer) || time.Since(began) > 0 {
			t.Errorf("the second try gives %v after %s", err, time.Since(began))
		}
		if got, err := Guarded(g, "b", time.Second, func() (int, error) { return 2, nil }); got != 2 || err != nil {
			t.Errorf("another key gives %d, %v", got, err)
		}
		close(disk)
		synctest.Wait()
		if got, err := Guarded(g, "a", time.Second, hang); got != 1 || err != nil {
			t.Errorf("once the work has ended, the key gives %d, %v", got, err)
		}
	})
}
