package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/csiward/csiward/conformance/internal/must"
)

// measureMemory reads each route's memory right after the concurrent callers have used it.
func (b *bench) measureMemory() {
	b.heading("Resident memory in MB, with 64 volumes, after 64 callers at once")
	for _, r := range b.routes[1:] {
		if size := b.residentAfter(r, concurrentCallers*b.calls); r == b.broker {
			b.target(r.name, size, 42)
			b.figure("of that, pages of the binary", r.megabytes("RssFile:"))
		} else {
			b.figure(r.name, size)
		}
	}
	b.measureMemoryWithModule()
	if b.soak {
		b.watchMemory()
	}
}

func (b *bench) measureMemoryWithModule() {
	const what = "csiward with one Go module"
	if b.goModule == "" {
		b.unmeasured(what, "no module")
		return
	}
	defer b.closeFrom(len(b.cleanups))
	r := b.startBroker(brokerSpec{name: what, policies: []string{fmt.Sprintf("{wasm: %q, settings: %s}", b.goModule, moduleSettings)}})
	b.target(what, b.residentAfter(r, concurrentCallers*b.calls), 90)
	b.figure("its peak, compiling included", r.megabytes("VmHWM:"))
}

func (b *bench) watchMemory() {
	const steps = 10
	b.heading(fmt.Sprintf("Resident memory in MB over %d repeated publishes", b.soakCalls))
	var sizes [steps]float64
	for step := range steps {
		sizes[step] = b.residentAfter(b.broker, b.soakCalls/steps)
		b.figure(fmt.Sprintf("after %d", (step+1)*b.soakCalls/steps), sizes[step])
	}
	b.target("the last over the first", sizes[steps-1]/sizes[0], 1.1)
}

// residentAfter returns millions of bytes, the program's own file included.
func (b *bench) residentAfter(r *route, calls int) float64 {
	b.send(r, publish, b.mounted, calls)
	return r.megabytes("VmRSS:")
}

func (r *route) megabytes(field string) float64 {
	_, rest, _ := strings.Cut(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.pid)))), field)
	var kibibytes float64
	must.Get(fmt.Sscan(rest, &kibibytes))
	return kibibytes * 1024 / 1e6
}
