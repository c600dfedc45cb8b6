package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/must"
)

// growth is how many times more volumes or mounts the larger side has.
const growth = 10

// countCommits has the journal on a disk, since calls share a commit only if it takes time.
func (b *bench) countCommits() {
	r := b.startBroker(brokerSpec{name: "csiward on a disk", parent: b.diskDir()})
	commits := func() int { return must.Get(r.process.Status(b.ctx)).State.JournalCommits }
	b.heading("Journal commits for each first publish")
	for _, row := range []struct {
		what    string
		callers int
		limit   float64
	}{{"one at a time", 1, 2}, {"64 at once, sharing them", concurrentCallers, 1}} {
		before := commits()
		for range concurrentCallers / row.callers {
			b.publishNew(r, row.callers)
		}
		made := commits() - before
		must.Be(made != 0, "the broker counted no commit for %d first publishes", concurrentCallers)
		b.target(row.what, float64(made)/concurrentCallers, row.limit)
	}
}

func (b *bench) scaleVolumes() {
	side := func(count int) candidate {
		r := b.startBroker(brokerSpec{name: fmt.Sprintf("%d volumes", count)})
		return b.oneCaller(r, publish, b.publishNew(r, count))
	}
	b.compareSizes("One repeated publish, by the volumes in the journal", side(b.volumes), side(growth*b.volumes))
}

func (b *bench) scaleMounts() {
	side := func(r *route) candidate {
		b.send(r, publish, b.mounted, len(b.mounted))
		return b.oneCaller(r, publish, b.mounted)
	}
	brokers := b.amongMounts(b.mounts, growth*b.mounts)
	b.compareSizes("One repeated publish, by the mounts in the broker's table", side(brokers[0]), side(brokers[1]))
}

// amongMounts starts a broker for each count of mounts, in rising order. The mounts are
// made below a private one, so each broker keeps the number that it started with.
func (b *bench) amongMounts(counts ...int) (brokers []*route) {
	filler := b.scratchMount("filler")
	must.Do(os.NewSyscallError("mount", unix.Mount("", filler, "", unix.MS_PRIVATE, "")))
	for _, count := range counts {
		have := mountsOf(os.Getpid())
		for ; have < count; have++ {
			must.Do(mountAt(targetPath(filler, rand.Text(), newVolumeID())))
		}
		r := b.startBroker(brokerSpec{name: fmt.Sprintf("%d mounts", have)})
		seen := mountsOf(r.pid)
		must.Be(seen >= count, "the broker sees %d mounts of %d", seen, count)
		brokers = append(brokers, r)
	}
	return brokers
}

func mountsOf(pid int) int {
	return bytes.Count(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))), []byte("\n"))
}

func (b *bench) compareSizes(title string, smaller, larger candidate) {
	timings := b.timeInterleaved(smaller, larger)
	b.heading(title)
	b.timings(timings)
	b.target("the larger over the smaller", timings[1].over(timings[0]), 1.5)
}

// restartLargeJournal times a broker's start up to the answer to its first publish.
func (b *bench) restartLargeJournal() {
	rig, spec := b.newRig(b.dir, programs(b.csiward)), harness.BrokerSpec{Policies: []string{"rollback"}}
	r := b.launch(rig, "csiward", spec)
	records := growth * growth * b.volumes
	volumes := b.publishNew(r, records)
	filled := r.megabytes("VmRSS:")
	must.Do(r.process.Stop(b.ctx))

	began := time.Now()
	r = b.launch(rig, "csiward", spec)
	must.Do(publish(b.ctx, r, volumes[0]))
	took := time.Since(began)
	b.send(r, publish, volumes, records/growth)
	peak, file := r.megabytes("VmHWM:"), must.Get(os.Stat(filepath.Join(rig.StateDir(), "journal.db")))
	b.heading(fmt.Sprintf("A journal of %d publishes", records))
	b.target("seconds to start", took.Seconds(), 3)
	b.target("peak MB, with a tenth repeated", peak, 200)
	b.target("MB of the broker that made them", filled, 200)
	b.figure("MB on disk", float64(file.Size())/1e6)
}
