//go:build !linux

package wasm

import "time"

// threadClock falls back on the wall clock.
func threadClock() func() time.Duration {
	began := time.Now()
	return func() time.Duration { return time.Since(began) }
}
