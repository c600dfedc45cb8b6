// Package cgroup runs a program in a new cgroup: of either version for a container's limits, or of v2 for a BPF program.
package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// ErrImpossible is wrapped by errors that mean this machine or user cannot make a cgroup.
var ErrImpossible = errors.New("this needs root and a cgroup")

// Unified stands for cgroup v2 in place of a controller.
const Unified = ""

const root = "/sys/fs/cgroup"

// Group is a cgroup of one controller.
type Group struct {
	dir string
	v2  bool
}

// New makes a group of a controller such as "memory" or "cpu", as near to this process's own as it can be.
func New(controller string) (*Group, error) {
	parent, v1 := own(controller, filepath.Join(root, controller))
	if v1 = v1 && controller != Unified; !v1 {
		if parent = parentInV2(controller); parent == "" {
			return nil, fmt.Errorf("%w: no cgroup at or above this process's own offers %s", ErrImpossible, cmp.Or(controller, "v2"))
		}
	}
	dir, err := os.MkdirTemp(parent, "csiward-")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrImpossible, err)
	}
	return &Group{dir: dir, v2: !v1}, nil
}

// own returns this process's group in the hierarchy that has the controller.
func own(controller, mountPoint string) (dir string, found bool) {
	groups, _ := os.ReadFile("/proc/self/cgroup") // without it none is found
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
			return filepath.Join(mountPoint, fields[2]), true
		}
	}
	return "", false
}

// parentInV2 may have to go up, since only the root can both have processes and give its children a controller.
func parentInV2(controller string) string {
	mountPoint := root
	if _, err := os.Stat(filepath.Join(root, "cgroup.procs")); err != nil {
		mountPoint = filepath.Join(root, "unified") // beside v1
	}
	for dir, _ := own(Unified, mountPoint); strings.HasPrefix(dir, mountPoint); dir = filepath.Dir(dir) {
		offered, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if err == nil && (controller == Unified || slices.Contains(strings.Fields(string(offered)), controller)) {
			return dir
		}
	}
	return ""
}

// Dir returns the group's directory.
func (g *Group) Dir() string { return g.dir }

// Join moves this process into the group.
func (g *Group) Join() error { return g.set("cgroup.procs", os.Getpid()) }

// Leave undoes Join, for a group of [Unified].
func (g *Group) Leave() error { return (&Group{dir: filepath.Dir(g.dir)}).Join() }

// LimitCPU sets what Kubernetes sets for a limit in thousandths of a core.
func (g *Group) LimitCPU(millicores int) error {
	return g.set(g.name("cpu.cfs_quota_us", "cpu.max"), millicores*100)
}

// LimitMemory sets a limit that swap does not widen.
func (g *Group) LimitMemory(bytes int) error {
	err := g.set(g.name("memory.swappiness", "memory.swap.max"), 0)
	if errors.Is(err, os.ErrNotExist) { // a kernel without swap
		err = nil
	}
	return cmp.Or(err, g.set(g.name("memory.limit_in_bytes", "memory.max"), bytes))
}

// Memory is what a group has used, in bytes, and how many of its processes were killed at its limit.
type Memory struct{ Peak, Anonymous, Kills int }

// Memory needs Linux 5.19 under cgroup v2.
func (g *Group) Memory() (Memory, error) {
	peak, peakErr := g.Get(g.name("memory.max_usage_in_bytes", "memory.peak"), "")
	anonymous, anonymousErr := g.Get("memory.stat", g.name("rss", "anon"))
	kills, killsErr := g.Get(g.name("memory.oom_control", "memory.events"), "oom_kill")
	return Memory{Peak: peak, Anonymous: anonymous, Kills: kills}, cmp.Or(peakErr, anonymousErr, killsErr)
}

func (g *Group) name(v1, v2 string) string {
	if g.v2 {
		return v2
	}
	return v1
}

func (g *Group) set(name string, value int) error {
	file, err := os.OpenFile(filepath.Join(g.dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(strconv.Itoa(value))
	return cmp.Or(err, file.Close())
}

// Get reads the number that follows the key in one of the group's files, or with "" its only one.
func (g *Group) Get(file, key string) (int, error) {
	text, err := os.ReadFile(filepath.Join(g.dir, file))
	if err != nil {
		return 0, err
	}
	words := strings.Fields(string(text))
	at := slices.Index(words, key) + 1
	if at == len(words) || at == 0 && key != "" {
		return 0, fmt.Errorf("%s has no number for %q", file, key)
	}
	return strconv.Atoi(words[at])
}

// Wrapper returns a command that joins the group and then executes its arguments.
func (g *Group) Wrapper() []string {
	return []string{"/bin/sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(g.dir, "cgroup.procs")}
}

// Remove waits for the group to empty, since the children of a killed process take a moment to go.
func (g *Group) Remove() error {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if err := os.Remove(g.dir); !errors.Is(err, syscall.EBUSY) || time.Since(began) > time.Minute {
			return err
		}
	}
}
