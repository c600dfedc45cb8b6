package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/namespace"
)

// growth is how many times more volumes or mounts the larger side has.
const growth = 10

// countCommits has the journal on a disk, since calls share a commit only if it takes time.
func (b *bench) countCommits(ctx context.Context) error {
	disk, err := namespace.TempDir()
	if err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() { _ = os.RemoveAll(disk) }) // a leftover spoils no figure
	r, err := b.startBroker(ctx, brokerSpec{name: "csiward on a disk", parent: disk})
	if err != nil {
		return err
	}
	b.heading("Journal commits for each first publish")
	for _, row := range []struct {
		what    string
		callers int
		limit   float64
	}{{"one at a time", 1, 2}, {"64 at once, sharing them", concurrentCallers, 1}} {
		before, err := commits(ctx, r)
		for i := 0; i < concurrentCallers/row.callers && err == nil; i++ {
			_, err = b.publishNew(ctx, row.callers, r)
		}
		if err != nil {
			return err
		}
		after, err := commits(ctx, r)
		if err != nil {
			return err
		}
		if after == before {
			return fmt.Errorf("the broker counted no commit for %d first publishes", concurrentCallers)
		}
		b.target(row.what, float64(after-before)/concurrentCallers, row.limit)
	}
	return nil
}

func commits(ctx context.Context, r *route) (int, error) {
	text, err := r.process.Command(ctx, "status", "-o", "json")
	if err != nil {
		return 0, err
	}
	var status struct{ State struct{ JournalCommits int } }
	err = json.Unmarshal(text, &status)
	return status.State.JournalCommits, err
}

func (b *bench) scaleVolumes(ctx context.Context) error {
	var sides []candidate
	for _, count := range []int{b.volumes, growth * b.volumes} {
		r, err := b.startBroker(ctx, brokerSpec{name: fmt.Sprintf("%d volumes", count)})
		if err != nil {
			return err
		}
		volumes, err := b.publishNew(ctx, count, r)
		if err != nil {
			return err
		}
		sides = append(sides, b.oneCaller(r, publish, volumes))
	}
	return b.compareSizes(ctx, "One repeated publish, by the volumes in the journal", sides)
}

func (b *bench) scaleMounts(ctx context.Context) error {
	brokers, err := b.amongMounts(ctx, b.mounts, growth*b.mounts)
	if err != nil {
		return err
	}
	var sides []candidate
	for _, r := range brokers {
		if err := runConcurrently(ctx, r, publish, b.mounted, len(b.mounted)); err != nil {
			return err
		}
		sides = append(sides, b.oneCaller(r, publish, b.mounted))
	}
	return b.compareSizes(ctx, "One repeated publish, by the mounts in the broker's table", sides)
}

// amongMounts starts a broker for each count of mounts, in rising order. The mounts are
// made below a private one, so each broker keeps the number that it started with.
func (b *bench) amongMounts(ctx context.Context, counts ...int) (brokers []*route, err error) {
	filler := filepath.Join(b.dir, "filler")
	if err := mountAt(filler); err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, func() { _ = unix.Unmount(filler, unix.MNT_DETACH) }) // or it ends with the namespace
	if err := unix.Mount("", filler, "", unix.MS_PRIVATE, ""); err != nil {
		return nil, os.NewSyscallError("mount", err)
	}
	for _, count := range counts {
		have, err := mountsOf(os.Getpid())
		for ; have < count && err == nil; have++ {
			err = mountAt(targetPath(filler, rand.Text(), "pvc-"+rand.Text()))
		}
		if err != nil {
			return nil, err
		}
		r, err := b.startBroker(ctx, brokerSpec{name: fmt.Sprintf("%d mounts", count)})
		if err != nil {
			return nil, err
		}
		if seen, err := mountsOf(r.pid); err != nil || seen < count {
			return nil, cmp.Or(err, fmt.Errorf("the broker sees %d mounts of %d", seen, count))
		}
		r.name, brokers = fmt.Sprintf("%d mounts", have), append(brokers, r)
	}
	return brokers, nil
}

func mountsOf(pid int) (int, error) {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
	return bytes.Count(table, []byte("\n")), err
}

func (b *bench) compareSizes(ctx context.Context, title string, sides []candidate) error {
	timings, err := b.timeInterleaved(ctx, sides...)
	if err != nil {
		return err
	}
	b.heading(title)
	b.timings(timings)
	b.target("the larger over the smaller", timings[1].over(timings[0]), 1.5)
	return nil
}

// restartLargeJournal times a broker's start up to the answer to its first publish.
func (b *bench) restartLargeJournal(ctx context.Context) error {
	rig, err := b.newRig(b.dir, b.csiward, "")
	if err != nil {
		return err
	}
	spec := harness.BrokerSpec{Policies: []string{"rollback"}}
	r, err := b.launch(ctx, rig, "csiward", spec)
	if err != nil {
		return err
	}
	records := growth * growth * b.volumes
	volumes, err := b.publishNew(ctx, records, r)
	if err != nil {
		return err
	}
	filled, err := megabytes(r, "VmRSS:")
	if err := cmp.Or(err, r.process.Stop(ctx)); err != nil {
		return err
	}

	began := time.Now()
	if r, err = b.launch(ctx, rig, "csiward", spec); err != nil {
		return err
	}
	err = publish(ctx, r, volumes[0])
	took := time.Since(began)
	err = cmp.Or(err, runConcurrently(ctx, r, publish, volumes, records/growth))
	peak, peakErr := megabytes(r, "VmHWM:")
	file, statErr := os.Stat(filepath.Join(rig.StateDir(), "journal.db"))
	if err := cmp.Or(err, peakErr, statErr); err != nil {
		return err
	}
	b.heading(fmt.Sprintf("A journal of %d publishes", records))
	b.target("seconds to start", took.Seconds(), 3)
	b.target("peak MB, with a tenth repeated", peak, 200)
	b.target("MB of the broker that made them", filled, 200)
	b.figure("MB on disk", float64(file.Size())/1e6)
	return nil
}
