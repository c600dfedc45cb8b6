package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/cgroup"
	"github.com/csiward/csiward/conformance/internal/must"
)

// memoryLimit is what inject and the chart request for the broker.
const memoryLimit = 64 << 20

// probeWithinLimit starts many pods at once through a broker that probes each new mount.
func (b *bench) probeWithinLimit() {
	b.heading(fmt.Sprintf("%d pods at once with mountcheck, within a cgroup limit of 64Mi", b.pods))
	limited, group := b.startLimited("mountcheck")
	var timings []timing
	var failures []error
	for _, r := range []*route{b.direct, limited} {
		volumes := b.newVolumesThat(mountsTmpfs, b.pods)
		began := time.Now()
		failures = append(failures, startAtOnce(b.ctx, r, volumes)...)
		timings = append(timings, timing{name: r.name, took: time.Since(began)})
		for _, v := range volumes {
			_ = unix.Unmount(v.GetTargetPath(), unix.MNT_DETACH) // one that failed has no mount
		}
	}
	b.timings(timings)
	b.target("pods that did not start", float64(len(failures)), 0)
	b.reportLimit(group)
}

func (b *bench) reportLimit(group *cgroup.Group) {
	used := must.Get(group.Memory())
	b.target("processes killed", float64(used.Kills), 0)
	b.figure("MiB at the peak, with cached files", float64(used.Peak)/(1<<20))
	b.figure("MiB after it, anonymous only", float64(used.Anonymous)/(1<<20))
}

// newCgroup makes a cgroup that goes with the part.
func (b *bench) newCgroup(controller string) *cgroup.Group {
	group := must.Get(cgroup.New(controller))
	b.cleanUp(func() { _ = group.Remove() }) // a leftover spoils no figure
	return group
}

// startLimited starts a broker whose processes, and the pages of its binary, count against memoryLimit.
func (b *bench) startLimited(policies ...string) (*route, *cgroup.Group) {
	group := b.newCgroup("memory")
	binary := filepath.Join(b.diskDir(), "csiward")
	copyUncached(b.csiward, binary)
	must.Do(group.LimitMemory(memoryLimit))
	return b.startBroker(brokerSpec{name: "csiward within 64Mi", binary: binary, wrapper: group.Wrapper(), policies: policies}), group
}

// copyUncached leaves no page of the copy in memory, since a page counts against whoever reads it first.
func copyUncached(from, to string) {
	program := must.Get(os.ReadFile(from))
	file := must.Get(os.OpenFile(to, os.O_WRONLY|os.O_CREATE, 0o700)) //nolint:gosec // it is to be run
	_, err := file.Write(program)
	must.Do(cmp.Or(err, file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())) //nolint:gosec // a file descriptor
}
