package serve

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/csiward/csiward/broker/internal/config"
)

// maxThreads is enough for Wasm, and keeps the broker small on a node with many cores.
const maxThreads = 4

// fitThreads sets how many threads run Go code. A single thread gives the lowest latency,
// since passing a call between goroutines wakes no other thread. Only Wasm needs more.
// It never goes back to one: a module stays in use if the config that drops it is refused.
func (b *broker) fitThreads(c *config.Config) {
	switch {
	case !b.SetThreads || b.manyThreads:
	case slices.ContainsFunc(Policies(c), func(p *config.Policy) bool { return p.Wasm != "" && p.Mode != config.Off }):
		b.manyThreads = true
		runtime.SetDefaultGOMAXPROCS()
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxThreads))
	default:
		runtime.GOMAXPROCS(1)
	}
}

const (
	// By default Go lets the heap grow to twice what is in use. From manyRecords on, which take
	// about 15 MB, the room for garbage stays that size, down to leastGCPercent.
	manyRecords    = 12_000
	leastGCPercent = 15
	// ballastBytes count as heap in use and are never touched. An idle broker's heap is so small that many
	// callers would have it collected every few hundred calls, which takes a tenth of their CPU time.
	ballastBytes = 4 << 20
	// An adopting broker has no crowd of callers to be fast for. These give it about 5 MB of room,
	// which hardly grows with what a burst of calls holds.
	adoptingBallastBytes, adoptingGCPercent = 16 << 20, 25
)

// fitCollector trades memory for CPU while the heap is small, and the reverse while the journal is large. It leaves a
// process alone that the broker does not own, or whose GOGC is set.
func (b *broker) fitCollector(records int) {
	percent, ballast := max(100*manyRecords/max(records, manyRecords), leastGCPercent), ballastBytes
	if b.adopter.Load() != nil {
		percent, ballast = min(percent, adoptingGCPercent), adoptingBallastBytes
	}
	if b.SetThreads && percent != b.gcPercent && os.Getenv("GOGC") == "" {
		b.gcPercent = percent
		if len(b.ballast) != ballast {
			b.ballast = make([]byte, ballast)
			_ = syscall.Madvise(b.ballast, syscall.MADV_DONTNEED) // Go has written zeros to it if it reuses any page; a failure only costs memory
		}
		debug.SetGCPercent(percent)
	}
	b.fitHeap()
}

// fitHeap has garbage collected before it fills a cgroup's limit. Otherwise the kernel makes room by
// dropping the binary's pages, and the broker does little but read them again.
func (b *broker) fitHeap() {
	// Those pages, the prober and the kernel's own memory.
	const outsideHeap = 24 << 20
	if !b.OwnsProcess || os.Getenv("GOMEMLIMIT") != "" || !compiling.TryLock() {
		return
	}
	defer compiling.Unlock()
	heap := int64(math.MaxInt64)
	if limit := b.memoryLimit(); limit > 0 {
		heap = max(limit-outsideHeap, limit/2) + int64(len(b.ballast))
	}
	debug.SetMemoryLimit(heap)
}
