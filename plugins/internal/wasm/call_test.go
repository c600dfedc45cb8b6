package wasm

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheTimeoutStretchesOnlyForAGuestThatGotNoTime(t *testing.T) {
	const limit = time.Hour // a tenth of it is more CPU than this test can use
	starved := 4 * limit
	if runtime.GOOS != "linux" {
		starved = limit
	}
	for name, c := range map[string]struct {
		slept, want time.Duration
	}{
		"starved":  {0, starved},
		"sleeping": {limit, limit},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				call, began := newCall(t.Context(), nil, nil), time.Now()
				call.slept.Store(int64(c.slept))
				err := call.within(limit, func(ctx context.Context) error {
					<-ctx.Done()
					return context.Cause(ctx)
				})
				if took := time.Since(began); !errors.Is(err, errOverdue) || took != c.want {
					t.Errorf("got %v after %s, want %s", err, took, c.want)
				}
			})
		})
	}
}

func TestTheThreadClockCountsWork(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began, ran := time.Now(), threadClock()
	for ran() < time.Millisecond {
		if time.Since(began) > time.Minute {
			t.Fatal("the clock stands still")
		}
	}
	if ran() > time.Hour {
		t.Error("the kernel gave no reading")
	}
}
