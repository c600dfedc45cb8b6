package serve

import (
	"os"
	"runtime/debug"
)

const (
	// By default Go lets the heap grow to twice what is in use. From manyRecords on, which take
	// about 15 MB, the room for garbage stays that size, down to leastGCPercent.
	manyRecords    = 12_000
	leastGCPercent = 15
)

// fitCollector trades CPU for memory while the journal is large. It leaves a
// process alone that the broker does not own, or whose GOGC is set.
func (b *broker) fitCollector(records int) {
	percent := max(100*manyRecords/max(records, manyRecords), leastGCPercent)
	if b.SetThreads && percent != b.gcPercent && os.Getenv("GOGC") == "" {
		b.gcPercent = percent
		debug.SetGCPercent(percent)
	}
}
