//go:build long

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/cgroup"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

// These tests hold the bench's large rows to their outcomes, at full size. None looks at a time.

func started(t *testing.T) *bench {
	t.Helper()
	opts, err := parse([]string{"--csiward", suite.Csiward(t), "--peers="}, io.Discard)
	must(t, err)
	b := &bench{options: opts, dir: suite.Dir(t), report: report{io.Discard}}
	must(t, mountAt(b.dir))
	t.Cleanup(func() {
		b.close()
		must(t, unix.Unmount(b.dir, unix.MNT_DETACH))
	})
	must(t, b.start(t.Context()))
	return b
}

func (b *bench) expectRollback(t *testing.T, broker *route) {
	t.Helper()
	for r, want := range map[*route]int{b.direct: b.publishes, broker: 0} {
		left, err := b.leftByFailures(t.Context(), r)
		if must(t, err); left != want {
			t.Errorf("%s: %d half-made mounts are left, want %d", r.name, left, want)
		}
	}
}

func TestG11AmongManyChangingMountsEveryPodStartsOrIsUndone(t *testing.T) {
	b := started(t)
	brokers, err := b.amongMounts(t.Context(), growth*b.mounts)
	must(t, err)
	stop := b.changeMounts()
	defer func() { must(t, stop()) }()
	for _, r := range []*route{b.direct, brokers[0]} {
		_, err := b.firstPublishes(r).sample(t.Context())
		must(t, err)
	}
	b.expectRollback(t, brokers[0])
}

func TestG11AMountWithoutASourceCostsNoOtherItsEvidence(t *testing.T) {
	b := started(t)
	odd := filepath.Join(b.dir, "odd")
	must(t, cmp.Or(os.Mkdir(odd, 0o750), unix.Mount("", odd, "tmpfs", 0, "")))
	b.publishes = 3
	b.expectRollback(t, b.broker)
}

func TestG11APublishBelowAHungDirectoryReachesTheDriver(t *testing.T) {
	b := started(t)
	hung := filepath.Join(b.dir, "hung")
	must(t, os.Mkdir(hung, 0o750))
	daemon, err := fuse.Spec{Source: "hung"}.Mount(hung)
	must(t, err)
	defer daemon.Kill()
	volumes, err := b.newVolumes(10)
	must(t, err)
	for _, v := range volumes {
		v.TargetPath = targetPath(hung, "pod", v.GetVolumeId())
	}
	for _, r := range []*route{b.direct, b.broker} {
		must(t, b.expectDriverCalls(t.Context(), r, len(volumes), func() error { return cmp.Or(startAtOnce(t.Context(), r, volumes)...) }))
	}
	b.publishes = 3
	b.expectRollback(t, b.broker)
	must(t, b.broker.process.Stop(t.Context()))
}

func TestG11AllPodsStartWithin64MiBesideHungMounts(t *testing.T) {
	b, ctx := started(t), t.Context()
	limited, group, err := b.startLimited(ctx, "mountcheck")
	if errors.Is(err, cgroup.ErrImpossible) {
		harnesstest.Skip(t, err.Error())
	}
	must(t, err)
	hung, err := b.newVolumes(50)
	must(t, err)
	for _, v := range hung {
		// mountcheck only reports a silent FUSE mount that is no bind.
		stage := filepath.Join(b.dir, v.GetVolumeId())
		must(t, cmp.Or(os.Mkdir(stage, 0o750), os.Mkdir(v.GetTargetPath(), 0o750)))
		daemon, err := fuse.Spec{Source: "hung"}.Mount(stage)
		must(t, err)
		defer daemon.Kill()
		must(t, unix.Mount(stage, v.GetTargetPath(), "", unix.MS_BIND, ""))
	}
	for _, r := range []*route{b.direct, limited} {
		healthy, err := b.newVolumesThat(mountsTmpfs, b.pods)
		must(t, err)
		refused := make(chan []error, 1)
		go func() { refused <- startAtOnce(ctx, r, hung) }()
		must(t, cmp.Or(startAtOnce(ctx, r, healthy)...))
		// The unmounts fail if a probe has kept a mount busy.
		must(t, runConcurrently(ctx, r, unpublish, healthy, len(healthy)))
		// Only a broker that really probes can tell the hung mounts from the others.
		failures := <-refused
		if byProbe := strings.Contains(fmt.Sprint(failures), "does not answer"); byProbe != (r == limited) {
			t.Errorf("%s refused %d hung mounts: %v", r.name, len(failures), cmp.Or(failures...))
		}
		t.Logf("%s refused %d hung mounts", r.name, len(failures))
	}
	must(t, runConcurrently(ctx, limited, unpublish, hung, len(hung)))
	kills, killsErr := group.Get("memory.oom_control", "oom_kill")
	peak, peakErr := group.Get("memory.max_usage_in_bytes", "")
	if must(t, cmp.Or(killsErr, peakErr)); kills > 0 || peak < 10<<20 {
		t.Errorf("%d processes were killed, and the cgroup counted %d bytes", kills, peak)
	}
	t.Logf("the peak was %d MiB", peak>>20)
}

func TestAListingOfManyPagesHasEachAttachmentOnce(t *testing.T) {
	const count = 2500
	r, err := started(t).withAttachments(t.Context(), count)
	must(t, err)
	must(t, listAll(t.Context(), r, count))
}
