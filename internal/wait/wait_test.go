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
