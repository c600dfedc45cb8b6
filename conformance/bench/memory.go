package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
)

// measureMemory reads each route's memory right after the concurrent callers have used it.
func (b *bench) measureMemory(ctx context.Context) error {
	b.heading("Resident memory in MB, with 64 volumes, after 64 callers at once")
	for _, r := range b.routes[1:] {
		size, err := b.residentAfter(ctx, r, concurrentCallers*b.calls)
		switch {
		case err != nil:
			return err
		case r == b.broker:
			shared, err := megabytes(r, "RssFile:")
			if err != nil {
				return err
			}
			b.target(r.name, size, 42)
			b.figure("of that, pages of the binary", shared)
		default:
			b.figure(r.name, size)
		}
	}
	if err := b.measureMemoryWithModule(ctx); err != nil || !b.soak {
		return err
	}
	return b.watchMemory(ctx)
}

func (b *bench) measureMemoryWithModule(ctx context.Context) error {
	const what = "csiward with one Go module"
	if b.goModule == "" {
		b.unmeasured(what, "no module")
		return nil
	}
	defer b.closeFrom(len(b.cleanups))
	r, err := b.startBroker(ctx, brokerSpec{name: what, policies: []string{fmt.Sprintf("{wasm: %q, settings: %s}", b.goModule, moduleSettings)}})
	if err != nil {
		return err
	}
	size, err := b.residentAfter(ctx, r, concurrentCallers*b.calls)
	peak, peakErr := megabytes(r, "VmHWM:")
	if err := cmp.Or(err, peakErr); err != nil {
		return err
	}
	b.target(what, size, 90)
	b.figure("its peak, compiling included", peak)
	return nil
}

func (b *bench) watchMemory(ctx context.Context) error {
	const steps = 10
	b.heading(fmt.Sprintf("Resident memory in MB over %d repeated publishes", b.soakCalls))
	var sizes []float64
	for step := range steps {
		size, err := b.residentAfter(ctx, b.broker, b.soakCalls/steps)
		if err != nil {
			return err
		}
		sizes = append(sizes, size)
		b.figure(fmt.Sprintf("after %d", (step+1)*b.soakCalls/steps), size)
	}
	b.target("the last over the first", sizes[steps-1]/sizes[0], 1.1)
	return nil
}

// residentAfter returns millions of bytes, the program's own file included.
func (b *bench) residentAfter(ctx context.Context, r *route, calls int) (float64, error) {
	if err := b.expectDriverCalls(ctx, r, calls, func() error { return runConcurrently(ctx, r, publish, b.mounted, calls) }); err != nil {
		return 0, err
	}
	return megabytes(r, "VmRSS:")
}

func megabytes(r *route, field string) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), field)
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	return kibibytes * 1024 / 1e6, err
}
