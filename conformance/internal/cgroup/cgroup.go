// Package cgroup runs a program under a container's limits, in a cgroup (v1) below this process's own.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// ErrImpossible is wrapped by errors that mean this machine or user cannot make a cgroup.
var ErrImpossible = errors.New("this needs root and cgroup v1")

// Group is a cgroup of one controller.
type Group struct{ dir string }

// New makes a group of a controller such as "memory" or "cpu".
func New(controller string) (*Group, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrImpossible, err)
	}
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
			dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup", controller, fields[2]), "csiward-")
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrImpossible, err)
			}
			return &Group{dir}, nil
		}
	}
	return nil, fmt.Errorf("%w: there is no %s controller", ErrImpossible, controller)
}

// Set writes a number to one of the group's files.
func (g *Group) Set(file string, value int) error {
	return os.WriteFile(filepath.Join(g.dir, file), []byte(strconv.Itoa(value)), 0o600)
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

// Remove fails while the group has a process.
func (g *Group) Remove() error { return os.Remove(g.dir) }
