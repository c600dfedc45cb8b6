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
	"github.com/csiward/csiward/conformance/internal/must"
)

// These tests hold the bench's large rows to their outcomes, at full size. None looks at a time.

func onBench(t *testing.T, steps func(*bench)) {
	t.Helper()
	script(t, func() {
		opts := must.Get(parse([]string{"--csiward", suite.Csiward(t), "--peers="}, io.Discard))
		b := &bench{ctx: t.Context(), options: opts, dir: suite.Dir(t), report: report{io.Discard}}
		must.Do(mountAt(b.dir))
		t.Cleanup(func() {
			b.closeFrom(0)
			script(t, func() { must.Do(unix.Unmount(b.dir, unix.MNT_DETACH)) })
		})
		b.start()
		steps(b)
	})
}

func (b *bench) expectRollback(t *testing.T, broker *route) {
	t.Helper()
	for r, want := range map[*route]int{b.direct: b.publishes, broker: 0} {
		if left := b.leftByFailures(r); left != want {
			t.Errorf("%s: %d half-made mounts are left, want %d", r.name, left, want)
		}
	}
}

func TestG11AmongManyChangingMountsEveryPodStartsOrIsUndone(t *testing.T) {
	onBench(t, func(b *bench) {
		broker := b.amongMounts(growth * b.mounts)[0]
		stop := b.changeMounts()
		b.firstPublishes(b.direct).sample()
		b.firstPublishes(broker).sample()
		b.expectRollback(t, broker)
		must.Do(stop())
	})
}

func TestG11AMountWithoutASourceCostsNoOtherItsEvidence(t *testing.T) {
	onBench(t, func(b *bench) {
		odd := filepath.Join(b.dir, "odd")
		must.Do(cmp.Or(os.Mkdir(odd, 0o750), unix.Mount("", odd, "tmpfs", 0, "")))
		b.publishes = 3
		b.expectRollback(t, b.broker)
	})
}

func TestG11APublishBelowAHungDirectoryReachesTheDriver(t *testing.T) {
	onBench(t, func(b *bench) {
		hung := filepath.Join(b.dir, "hung")
		must.Do(os.Mkdir(hung, 0o750))
		daemon := must.Get(fuse.Spec{Source: "hung"}.Mount(hung))
		defer daemon.Kill()
		volumes := b.newVolumes(10)
		for _, v := range volumes {
			v.TargetPath = targetPath(hung, "pod", v.GetVolumeId())
		}
		for _, r := range []*route{b.direct, b.broker} {
			b.timeCalls(r, 1, len(volumes), func() error { return cmp.Or(startAtOnce(b.ctx, r, volumes)...) })
		}
		b.publishes = 3
		b.expectRollback(t, b.broker)
		must.Do(b.broker.process.Stop(b.ctx))
	})
}

func TestG11AllPodsStartWithin64MiBesideHungMounts(t *testing.T) {
	onBench(t, func(b *bench) {
		var limited *route
		var group *cgroup.Group
		err := must.Run(func() { limited, group = b.startLimited("mountcheck") })
		if errors.Is(err, cgroup.ErrImpossible) {
			harnesstest.Skip(t, err.Error())
		}
		must.Do(err)
		hung := b.newVolumes(50)
		for _, v := range hung {
			// mountcheck only reports a hung FUSE mount that is no bind.
			stage := filepath.Join(b.dir, v.GetVolumeId())
			must.Do(cmp.Or(os.Mkdir(stage, 0o750), os.Mkdir(v.GetTargetPath(), 0o750)))
			daemon := must.Get(fuse.Spec{Source: "hung"}.Mount(stage))
			defer daemon.Kill()
			must.Do(unix.Mount(stage, v.GetTargetPath(), "", unix.MS_BIND, ""))
		}
		for _, r := range []*route{b.direct, limited} {
			healthy := b.newVolumesThat(mountsTmpfs, b.pods)
			refused := make(chan []error, 1)
			go func() { refused <- startAtOnce(b.ctx, r, hung) }()
			must.Do(cmp.Or(startAtOnce(b.ctx, r, healthy)...))
			// The unmounts fail if a probe has kept a mount busy.
			must.Do(runConcurrently(b.ctx, r, unpublish, healthy, len(healthy)))
			// Only a broker that really probes can tell the hung mounts from the others.
			failures := <-refused
			if byProbe := strings.Contains(fmt.Sprint(failures), "does not answer"); byProbe != (r == limited) {
				t.Errorf("%s refused %d hung mounts: %v", r.name, len(failures), cmp.Or(failures...))
			}
			t.Logf("%s refused %d hung mounts", r.name, len(failures))
		}
		must.Do(runConcurrently(b.ctx, limited, unpublish, hung, len(hung)))
		used := must.Get(group.Memory())
		if used.Kills > 0 || used.Peak < 10<<20 {
			t.Errorf("%d processes were killed, and the cgroup counted %d bytes", used.Kills, used.Peak)
		}
		t.Logf("the peak was %d MiB", used.Peak>>20)
	})
}

func TestAListingOfManyPagesHasEachAttachmentOnce(t *testing.T) {
	const count = 2500
	onBench(t, func(b *bench) { b.listAll(b.withAttachments(count), count) })
}
