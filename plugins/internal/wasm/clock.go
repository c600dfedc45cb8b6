package wasm

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// threadClock starts counting the calling thread's time on a CPU. Any thread
// may read the count. If the kernel gives no reading, the count is huge, so the
// wall clock decides.
func threadClock() func() time.Duration {
	const perThreadSchedClock = 6
	id := int32(^unix.Gettid()<<3 | perThreadSchedClock) //nolint:gosec // as pthread_getcpuclockid makes it; thread IDs have 22 bits
	var from unix.Timespec
	err := unix.ClockGettime(id, &from)
	return func() time.Duration {
		var to unix.Timespec
		if err != nil || unix.ClockGettime(id, &to) != nil {
			return math.MaxInt64 / 2
		}
		return time.Duration(to.Nano() - from.Nano())
	}
}
