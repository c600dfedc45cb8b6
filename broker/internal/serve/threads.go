package serve

import (
	"runtime"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
)

// maxThreads is enough for Wasm, and keeps the broker small on a node with many cores.
const maxThreads = 4

// threads sets how many threads run Go code. A single thread gives the lowest latency,
// since passing a call between goroutines wakes no other thread. Only Wasm needs more.
type threads struct{ many bool }

// fit never goes back to one: a module stays in use if the config that drops it is refused.
func (t *threads) fit(c *config.Config) {
	switch {
	case t.many:
	case slices.ContainsFunc(c.Drivers, runsWasm):
		t.many = true
		runtime.SetDefaultGOMAXPROCS()
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxThreads))
	default:
		runtime.GOMAXPROCS(1)
	}
}

func runsWasm(d config.Driver) bool {
	return slices.ContainsFunc(d.Policies, func(p config.Policy) bool { return p.Wasm != "" && p.Mode != config.Off })
}
