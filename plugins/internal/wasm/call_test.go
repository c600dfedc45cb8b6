package wasm

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/csiward/csiward/internal/wait"
)

func TestTheTimeoutCountsOnlyTheGuestsOwnTime(t *testing.T) {
	const limit, patience = time.Hour, 100 * time.Hour
	for name, c := range map[string]struct {
		slept, want time.Duration
	}{
		"starved":  {0, patience},
		"sleeping": {limit, limit},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				call, began := newCall(t.Context(), nil, nil), time.Now()
				defer call.stop(nil)
				call.slept.Store(int64(c.slept))
				err := call.withTimeout(limit, func(ctx context.Context) error {
					_ = wait.Sleep(ctx, patience)
					return context.Cause(ctx)
				})
				if took := time.Since(began); errors.Is(err, errTimeout) != (c.want == limit) || took != c.want {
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

// One WASI call can fill the whole memory, so a row of them must not outlast the timeout.
func TestWASIDoesNothingForACallThatHasEnded(t *testing.T) {
	const module = "\x00asm\x01\x00\x00\x00" +
		"\x01\x05\x01\x60\x00\x01\x7f" + // the type () -> i32
		"\x02\x26\x01\x16wasi_snapshot_preview1\x0bsched_yield\x00\x00" +
		"\x03\x02\x01\x00" + "\x07\x05\x01\x01f\x00\x01" + // the export f
		"\x0a\x06\x01\x04\x00\x10\x00\x0b" // which calls the import
	r := wazero.NewRuntime(t.Context())
	defer r.Close(t.Context())
	wasi_snapshot_preview1.MustInstantiate(withInterrupts(t.Context()), r)
	guest, err := r.Instantiate(t.Context(), []byte(module))
	if err != nil {
		t.Fatal(err)
	}
	ended, end := context.WithCancel(t.Context())
	end()
	if _, err := guest.ExportedFunction("f").Call(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
