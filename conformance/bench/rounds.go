package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
)

// candidate is one of the things that a row compares. Each sample yields one time.
type candidate struct {
	name   string
	sample func(context.Context) (time.Duration, error)
	// pid, if set, is the process whose CPU time counts. That is divided among a sample's steps.
	pid, steps int
}

type timing struct {
	name string
	// took is the median sample's time, and cpu the mean of all steps.
	took, cpu time.Duration
}

func (t timing) over(other timing) float64 { return float64(t.took) / float64(other.took) }

// timeInterleaved takes a sample of each candidate in every round, so that a change in the machine's load
// affects them all. It returns their medians, without a first round that warms them up.
func (b *bench) timeInterleaved(ctx context.Context, candidates ...candidate) ([]timing, error) {
	samples, timings := make([][]time.Duration, len(candidates)), make([]timing, len(candidates))
	for round := range b.rounds + 1 {
		for _, i := range rand.Perm(len(candidates)) {
			c := candidates[i]
			before, beforeErr := cpuTime(c.pid)
			took, err := c.sample(ctx)
			after, afterErr := cpuTime(c.pid)
			if err := cmp.Or(err, beforeErr, afterErr); err != nil {
				return nil, err
			}
			if round > 0 {
				samples[i], timings[i].cpu = append(samples[i], took), timings[i].cpu+after-before
			}
		}
	}
	for i, c := range candidates {
		timings[i] = timing{c.name, median(samples[i]), timings[i].cpu / time.Duration(b.rounds*max(c.steps, 1))}
	}
	return timings, nil
}

// cpuTime returns what all threads of a process have used, or 0 for no process.
func cpuTime(pid int) (time.Duration, error) {
	if pid == 0 {
		return 0, nil
	}
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &used) //nolint:gosec // the clock that clock_getcpuclockid(3) returns
	return time.Duration(used.Nano()), os.NewSyscallError("clock_gettime", err)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// timeCalls returns the median of so many steps, and fails unless they bring the driver exactly so many calls in all.
func (b *bench) timeCalls(ctx context.Context, r *route, steps, calls int, step func() error) (took time.Duration, err error) {
	err = b.expectDriverCalls(ctx, r, calls, func() error {
		took, err = medianOf(steps, step)
		return err
	})
	return took, err
}

func medianOf(times int, step func() error) (time.Duration, error) {
	took := make([]time.Duration, times)
	for i := range took {
		began := time.Now()
		if err := step(); err != nil {
			return 0, err
		}
		took[i] = time.Since(began)
	}
	return median(took), nil
}

// oneCaller is one caller that goes round the volumes. A sample yields its median step.
func (b *bench) oneCaller(r *route, do work, volumes []volume) candidate {
	next := 0
	return candidate{name: r.name, pid: r.pid, steps: b.calls, sample: func(ctx context.Context) (time.Duration, error) {
		return b.timeCalls(ctx, r, b.calls, b.calls, func() error {
			next++
			return do(ctx, r, volumes[next%len(volumes)])
		})
	}}
}

// manyCallers is the concurrent callers on one connection. A sample yields its length, divided by its calls.
func (b *bench) manyCallers(r *route, do work, volumes []volume) candidate {
	calls := concurrentCallers * (b.calls/4 + 1)
	return candidate{name: r.name, pid: r.pid, steps: calls, sample: func(ctx context.Context) (time.Duration, error) {
		took, err := b.timeCalls(ctx, r, 1, calls, func() error { return runConcurrently(ctx, r, do, volumes, calls) })
		return took / time.Duration(calls), err
	}}
}

// expectDriverCalls fails unless send brings the driver exactly so many calls.
func (b *bench) expectDriverCalls(ctx context.Context, r *route, calls int, send func() error) error {
	before, err := b.served(ctx)
	if err != nil {
		return err
	}
	if err := send(); err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	after, err := b.served(ctx)
	if err == nil && after-before != calls {
		err = fmt.Errorf("%s answered %d calls, and the driver got %d", r.name, calls, after-before)
	}
	return err
}

func (b *bench) served(ctx context.Context) (int, error) {
	info, err := csi.NewIdentityClient(b.direct.kept).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
	if err != nil {
		return 0, fmt.Errorf("asking the driver for its count: %w", err)
	}
	return strconv.Atoi(info.GetManifest()[servedKey])
}
