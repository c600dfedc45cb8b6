package front

import "runtime"

// growStack gives the goroutine the stack that an operation needs, while it has few
// frames to copy. Left alone, the stack doubles several times deep in the call, which
// takes a tenth of the broker's CPU time with many callers.
// The size of the frame is enough, so callers pass false and nothing is written to it.
//
//go:noinline
func growStack(write bool) {
	if write {
		var frame [20 << 10]byte
		runtime.KeepAlive(&frame)
	}
}
