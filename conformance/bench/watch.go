package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/must"
	"github.com/csiward/csiward/internal/wait"
)

// measureWatch gives each pod a filesystem of its own, which costs the watch most.
func (b *bench) measureWatch() {
	hung := max(b.pods/5, 1)
	b.heading(fmt.Sprintf("health over %d running pods, within a cgroup limit of 64Mi", b.pods))
	limited, group := b.startLimited(fmt.Sprintf("{use: health, settings: {every: %s}}", b.watchRound))
	volumes := b.newVolumesThat(mountsTmpfs, b.pods)
	defer func() {
		for _, v := range volumes {
			for unix.Unmount(v.GetTargetPath(), unix.MNT_DETACH) == nil { //nolint:revive // each call takes one off the stack
			}
		}
	}()
	must.Do(cmp.Or(startAtOnce(b.ctx, limited, volumes)...))
	healthy := b.coreShare(limited)
	for _, v := range volumes[:hung] {
		daemon := must.Get(fuse.Spec{Source: "hung"}.Mount(v.GetTargetPath()))
		defer daemon.Kill()
	}
	// That it finds them shows that the first figure is that of a broker which probes.
	must.Do(harness.Wait(b.ctx, "the hung mounts to be found", func() (bool, error) {
		status, err := limited.process.Status(b.ctx)
		return err == nil && len(status.Drivers[0].SickMounts) == hung, cmp.Or(err, wait.Sleep(b.ctx, time.Second))
	}))
	sick := b.coreShare(limited)
	b.target("% of a core, all healthy", healthy, 1)
	b.figure(fmt.Sprintf("%% of a core, %d hung", hung), sick)
	b.reportLimit(group)
}

// coreShare returns the percentage of a core that the broker and its probers use over three rounds, after one to warm up.
func (b *bench) coreShare(r *route) float64 {
	const rounds = 3
	must.Do(wait.Sleep(b.ctx, b.watchRound))
	before := r.familyTime()
	must.Do(wait.Sleep(b.ctx, rounds*b.watchRound))
	return 100 * (r.familyTime() - before).Seconds() / (rounds * b.watchRound).Seconds()
}

// familyTime returns the CPU time of the route's process and of its children, living or ended.
func (r *route) familyTime() time.Duration {
	const tick = 10 * time.Millisecond
	total := must.Get(cpuTime(r.pid))
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, file := range files {
		text, _ := os.ReadFile(file) // a process that has gone has no fields
		// The fields after the name, from the state on, as in proc_pid_stat(5).
		fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
		switch other, _ := strconv.Atoi(filepath.Base(filepath.Dir(file))); {
		case len(fields) < 15:
		case other == r.pid:
			for _, field := range fields[13:15] {
				ticks, _ := strconv.Atoi(field)
				total += time.Duration(ticks) * tick
			}
		case fields[1] == strconv.Itoa(r.pid):
			used, _ := cpuTime(other) // if it has just ended, its parent's figure has it next time
			total += used
		}
	}
	return total
}
