package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/must"
)

const changesPerSecond = 50

// publishAmongChanges times first publishes on a node whose mount table never stays still.
func (b *bench) publishAmongChanges() {
	brokers := b.amongMounts(b.mounts, growth*b.mounts)
	stop := b.changeMounts()
	timings := b.timeInterleaved(b.firstPublishes(b.direct), b.firstPublishes(brokers[0]), b.firstPublishes(brokers[1]))
	left := b.leftByFailures(brokers[1])
	must.Do(stop())
	b.heading(fmt.Sprintf("%d first publishes at once, among changing mounts (%d changes a second)", b.publishes, changesPerSecond))
	b.timings(timings)
	b.target("seconds among the most mounts", timings[2].took.Seconds(), 1)
	b.target("CPU, the larger over the smaller", float64(timings[2].cpu)/float64(timings[1].cpu), 15)
	b.target("failed ones that rollback missed", float64(left), 0)
}

// changeMounts mounts and unmounts where every broker sees it, until it is stopped.
func (b *bench) changeMounts() (stop func() error) {
	dir := filepath.Join(b.dir, "changing")
	ctx, cancel := context.WithCancel(b.ctx)
	var changer errgroup.Group
	changer.Go(func() (err error) {
		for ticks := time.Tick(time.Second / changesPerSecond); err == nil && ctx.Err() == nil; <-ticks {
			err = mountAt(dir)
			<-ticks
			err = cmp.Or(err, os.NewSyscallError("umount", unix.Unmount(dir, 0)))
		}
		return err
	})
	b.cleanUp(cancel)
	return func() error {
		cancel()
		return changer.Wait()
	}
}

// firstPublishes is new pods that start together. A sample yields the time until the last has its
// mount. The mounts are then removed past the route, so that its CPU time is that of the publishes.
func (b *bench) firstPublishes(r *route) candidate {
	return candidate{name: r.name, pid: r.pid, sample: func() time.Duration {
		volumes := b.newVolumesThat(mountsTmpfs, b.publishes)
		took := b.timeCalls(r, 1, len(volumes), func() error { return cmp.Or(startAtOnce(b.ctx, r, volumes)...) })
		must.Do(runConcurrently(b.ctx, b.direct, unpublish, volumes, len(volumes)))
		return took
	}}
}

// leftByFailures counts the targets that remain after publishes which all mount and then fail.
func (b *bench) leftByFailures(r *route) int {
	volumes := b.newVolumesThat(mountsAndFails, b.publishes)
	failed := len(startAtOnce(b.ctx, r, volumes))
	must.Be(failed == len(volumes), "%s failed %d publishes of the %d that the driver failed", r.name, failed, len(volumes))
	left := slices.DeleteFunc(volumes, func(v volume) bool { return unix.Access(v.GetTargetPath(), unix.F_OK) != nil })
	must.Do(runConcurrently(b.ctx, b.direct, unpublish, left, len(left)))
	return len(left)
}
