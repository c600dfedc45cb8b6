package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const changesPerSecond = 50

// publishAmongChanges times first publishes on a node whose mount table never stays still.
func (b *bench) publishAmongChanges(ctx context.Context) error {
	brokers, err := b.amongMounts(ctx, b.mounts, growth*b.mounts)
	if err != nil {
		return err
	}
	stop := b.changeMounts()
	var candidates []candidate
	for _, r := range append([]*route{b.direct}, brokers...) {
		candidates = append(candidates, b.firstPublishes(r))
	}
	timings, err := b.timeInterleaved(ctx, candidates...)
	left := 0
	if err == nil {
		left, err = b.leftByFailures(ctx, brokers[1])
	}
	if err := cmp.Or(err, stop()); err != nil {
		return err
	}
	b.heading(fmt.Sprintf("%d first publishes at once, among changing mounts (%d changes a second)", b.publishes, changesPerSecond))
	b.timings(timings)
	b.target("seconds among the most mounts", timings[2].took.Seconds(), 1)
	b.target("CPU, the larger over the smaller", float64(timings[2].cpu)/float64(timings[1].cpu), 15)
	b.target("failed ones that rollback missed", float64(left), 0)
	return nil
}

// changeMounts mounts and unmounts where every broker sees it, until it is stopped.
func (b *bench) changeMounts() (stop func() error) {
	dir, stopped, failure := filepath.Join(b.dir, "changing"), make(chan struct{}), make(chan error, 1)
	go func() {
		ticks := time.NewTicker(time.Second / changesPerSecond)
		defer ticks.Stop()
		for {
			err := mountAt(dir)
			<-ticks.C
			err = cmp.Or(err, os.NewSyscallError("umount", unix.Unmount(dir, 0)))
			select {
			case <-ticks.C:
				if err == nil {
					continue
				}
			case <-stopped:
			}
			failure <- err
			return
		}
	}()
	return func() error {
		close(stopped)
		return <-failure
	}
}

// firstPublishes is new pods that start together. A sample yields the time until the last has its
// mount. The mounts are then removed past the route, so that its CPU time is that of the publishes.
func (b *bench) firstPublishes(r *route) candidate {
	return candidate{name: r.name, pid: r.pid, sample: func(ctx context.Context) (time.Duration, error) {
		volumes, err := b.newVolumesThat(mountsTmpfs, b.publishes)
		if err != nil {
			return 0, err
		}
		took, err := b.timeCalls(ctx, r, 1, len(volumes), func() error { return cmp.Or(startAtOnce(ctx, r, volumes)...) })
		return took, cmp.Or(err, runConcurrently(ctx, b.direct, unpublish, volumes, len(volumes)))
	}}
}

// leftByFailures counts the targets that remain after publishes which all mount and then fail.
func (b *bench) leftByFailures(ctx context.Context, r *route) (int, error) {
	volumes, err := b.newVolumesThat(mountsAndFails, b.publishes)
	if err != nil {
		return 0, err
	}
	if failures := startAtOnce(ctx, r, volumes); len(failures) != len(volumes) {
		return 0, fmt.Errorf("%s failed %d publishes of the %d that the driver failed", r.name, len(failures), len(volumes))
	}
	left := slices.DeleteFunc(volumes, func(v volume) bool { return unix.Access(v.GetTargetPath(), unix.F_OK) != nil })
	return len(left), runConcurrently(ctx, b.direct, unpublish, left, len(left))
}
