package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/internal/wait"
)

// measureWatch gives each pod a filesystem of its own, which costs the watch most.
func (b *bench) measureWatch(ctx context.Context) error {
	hung := max(b.pods/5, 1)
	b.heading(fmt.Sprintf("health over %d running pods, within a cgroup limit of 64Mi", b.pods))
	limited, group, err := b.startLimited(ctx, fmt.Sprintf("{use: health, settings: {every: %s}}", b.watchRound))
	if err != nil {
		return err
	}
	volumes, err := b.newVolumesThat(mountsTmpfs, b.pods)
	if err != nil {
		return err
	}
	defer func() {
		for _, v := range volumes {
			for unix.Unmount(v.GetTargetPath(), unix.MNT_DETACH) == nil { //nolint:revive // each call takes one off the stack
			}
		}
	}()
	if err := cmp.Or(startAtOnce(ctx, limited, volumes)...); err != nil {
		return err
	}
	healthy, err := b.coreShare(ctx, limited.pid)
	if err != nil {
		return err
	}
	for _, v := range volumes[:hung] {
		daemon, err := fuse.Spec{Source: "hung"}.Mount(v.GetTargetPath())
		if err != nil {
			return err
		}
		defer daemon.Kill()
	}
	// That it finds them shows that the first figure is that of a broker which probes.
	if err := harness.Wait(ctx, "the hung mounts to be found", func() (bool, error) {
		status, err := limited.process.Status(ctx)
		return err == nil && len(status.Drivers[0].SickMounts) == hung, cmp.Or(err, wait.Sleep(ctx, time.Second))
	}); err != nil {
		return err
	}
	sick, err := b.coreShare(ctx, limited.pid)
	kills, killsErr := group.Get("memory.oom_control", "oom_kill")
	peak, peakErr := group.Get("memory.max_usage_in_bytes", "")
	if err := cmp.Or(err, killsErr, peakErr); err != nil {
		return err
	}
	b.target("% of a core, all healthy", healthy, 1)
	b.figure(fmt.Sprintf("%% of a core, %d hung", hung), sick)
	b.target("processes killed", float64(kills), 0)
	b.figure("MiB at the peak, with cached files", float64(peak)/(1<<20))
	return nil
}

// coreShare returns the percentage of a core that the broker and its probers use over three rounds, after one to warm up.
func (b *bench) coreShare(ctx context.Context, pid int) (float64, error) {
	const rounds = 3
	if err := wait.Sleep(ctx, b.watchRound); err != nil {
		return 0, err
	}
	before, beforeErr := familyTime(pid)
	sleepErr := wait.Sleep(ctx, rounds*b.watchRound)
	after, afterErr := familyTime(pid)
	return 100 * (after - before).Seconds() / (rounds * b.watchRound).Seconds(), cmp.Or(beforeErr, sleepErr, afterErr)
}

// familyTime returns the CPU time of a process and of its children, living or ended.
func familyTime(pid int) (time.Duration, error) {
	const tick = 10 * time.Millisecond
	total, err := cpuTime(pid)
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, file := range files {
		text, _ := os.ReadFile(file) // a process that has gone has no fields
		// The fields after the name, from the state on, as in proc_pid_stat(5).
		fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
		switch other, _ := strconv.Atoi(filepath.Base(filepath.Dir(file))); {
		case len(fields) < 15:
		case other == pid:
			for _, field := range fields[13:15] {
				ticks, _ := strconv.Atoi(field)
				total += time.Duration(ticks) * tick
			}
		case fields[1] == strconv.Itoa(pid):
			used, _ := cpuTime(other) // if it has just ended, its parent's figure has it next time
			total += used
		}
	}
	return total, err
}
