package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/cgroup"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/namespace"
)

// memoryLimit is what inject and the chart request for the broker.
const memoryLimit = 64 << 20

// probeWithinLimit starts many pods at once through a broker that probes each new mount.
func (b *bench) probeWithinLimit(ctx context.Context) error {
	b.heading(fmt.Sprintf("%d pods at once with mountcheck, within a cgroup limit of 64Mi", b.pods))
	limited, group, err := b.startLimited(ctx, "mountcheck")
	if err != nil {
		return err
	}
	var timings []timing
	var failures []error
	for _, r := range []*route{b.direct, limited} {
		volumes, err := b.newVolumesThat(mountsTmpfs, b.pods)
		if err != nil {
			return err
		}
		began := time.Now()
		failures = append(failures, startAtOnce(ctx, r, volumes)...)
		timings = append(timings, timing{name: r.name, took: time.Since(began)})
		for _, v := range volumes {
			_ = unix.Unmount(v.GetTargetPath(), unix.MNT_DETACH) // one that failed has no mount
		}
	}
	kills, killsErr := group.Get("memory.oom_control", "oom_kill")
	peak, peakErr := group.Get("memory.max_usage_in_bytes", "")
	own, ownErr := group.Get("memory.stat", "rss")
	if err := cmp.Or(killsErr, peakErr, ownErr); err != nil {
		return err
	}
	b.timings(timings)
	b.target("pods that did not start", float64(len(failures)), 0)
	b.target("processes killed", float64(kills), 0)
	b.figure("MiB at the peak, with cached files", float64(peak)/(1<<20))
	b.figure("MiB after it, anonymous only", float64(own)/(1<<20))
	return nil
}

// startLimited starts a broker whose processes, and the pages of its binary, count against memoryLimit.
func (b *bench) startLimited(ctx context.Context, policies ...string) (*route, *cgroup.Group, error) {
	group, err := cgroup.New("memory")
	if err != nil {
		return nil, nil, err
	}
	disk, diskErr := namespace.TempDir()
	b.cleanups = append(b.cleanups, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		defer cancel()
		// A leftover spoils no figure. The broker's children take a moment to go.
		_ = harness.Wait(ctx, "the cgroup to empty", func() (bool, error) { return group.Remove() == nil, nil })
		_ = os.RemoveAll(disk)
	})
	if diskErr != nil {
		return nil, nil, diskErr
	}
	binary := filepath.Join(disk, "csiward")
	script, err := group.Wrap(disk, binary)
	if err := cmp.Or(err, copyUncached(b.csiward, binary), group.Set("memory.limit_in_bytes", memoryLimit), group.Set("memory.swappiness", 0)); err != nil {
		return nil, nil, err
	}
	r, err := b.startBroker(ctx, brokerSpec{name: "csiward within 64Mi", binary: script, policies: policies})
	return r, group, err
}

// copyUncached leaves no page of the copy in memory, since a page counts against whoever reads it first.
func copyUncached(from, to string) error {
	program, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE, 0o700) //nolint:gosec // it is to be run
	if err != nil {
		return err
	}
	_, err = file.Write(program)
	return cmp.Or(err, file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()) //nolint:gosec // a file descriptor
}
