package mounts

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	mountutils "k8s.io/mount-utils"
)

// Mount is one line of the mount table. Its options may hold credentials.
type Mount struct {
	ID                    int
	Point, FsType, Device string
	Options, SuperOptions []string

	parent int
	root   string
	// follows is set if mounts made below it in other namespaces show up here.
	follows bool
}

// snapshot is the table at one moment. It is never changed.
type snapshot struct {
	sorted   []*Mount // by Point
	children map[slot]*Mount
	byID     map[int]*Mount
	root     *Mount
}

type slot struct {
	parent int
	point  string
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func newSnapshot(infos []mountutils.MountInfo) *snapshot {
	s := &snapshot{children: make(map[slot]*Mount, len(infos)), byID: make(map[int]*Mount, len(infos))}
	for _, info := range infos {
		m := &Mount{
			ID: info.ID, Point: unescape.Replace(strings.TrimSuffix(info.MountPoint, "//deleted")),
			FsType: info.FsType, Device: fmt.Sprintf("%d:%d", info.Major, info.Minor),
			Options: info.MountOptions, SuperOptions: info.SuperOptions,
			parent: info.ParentID, root: unescape.Replace(info.Root),
			follows: slices.ContainsFunc(info.OptionalFields, func(field string) bool {
				return strings.HasPrefix(field, "shared:") || strings.HasPrefix(field, "master:")
			}),
		}
		s.sorted, s.byID[m.ID] = append(s.sorted, m), m
		if m.parent != m.ID {
			s.children[slot{m.parent, m.Point}] = m
		}
	}
	slices.SortStableFunc(s.sorted, func(a, b *Mount) int { return strings.Compare(a.Point, b.Point) })
	for _, m := range s.sorted {
		if m.Point == "/" && (s.byID[m.parent] == nil || m.parent == m.ID) {
			s.root = m
		}
	}
	return s
}

// covering returns the mount that a lookup of path ends in, as the kernel would
// find it: mounts that a later one hides do not count.
func (s *snapshot) covering(path string) *Mount {
	m := s.root
	for end := 1; m != nil && end <= len(path); end++ {
		if end == 1 || end == len(path) || path[end] == '/' {
			for over := s.children[slot{m.ID, path[:end]}]; over != nil; over = s.children[slot{m.ID, path[:end]}] {
				m = over
			}
		}
	}
	return m
}

// within returns the mounts at and below path, hidden ones too.
func (s *snapshot) within(path string) []*Mount {
	between := func(low, high string) []*Mount {
		byPoint := func(m *Mount, point string) int { return strings.Compare(m.Point, point) }
		from, _ := slices.BinarySearchFunc(s.sorted, low, byPoint)
		to, _ := slices.BinarySearchFunc(s.sorted, high, byPoint)
		return s.sorted[from:to]
	}
	return slices.Concat(between(path, path+"\x00"), between(path+"/", path+"0")) // '0' follows '/'
}

// top returns the shallowest of the mounts that can be reached.
func (s *snapshot) top(mounts []*Mount) *Mount {
	var top *Mount
	for _, m := range mounts {
		if s.covering(m.Point) == m && (top == nil || strings.Count(m.Point, "/") < strings.Count(top.Point, "/")) {
			top = m
		}
	}
	return top
}

// boundElsewhere reports whether a filesystem mounted within path, or a part of
// it, is also mounted at some other place.
func (s *snapshot) boundElsewhere(path string) bool {
	inside := s.within(path)
	for _, m := range inside {
		for _, other := range s.sorted {
			if other.Device == m.Device && contains(m.root, other.root) &&
				!slices.ContainsFunc(inside, func(in *Mount) bool { return s.location(in) == s.location(other) }) {
				return true
			}
		}
	}
	return false
}

// location names the directory that a mount sits on. It is the same for the
// copies that propagation makes where one directory is visible at several paths.
func (s *snapshot) location(m *Mount) string {
	parent := s.byID[m.parent]
	if parent == nil {
		return m.Point
	}
	return parent.Device + filepath.Join(parent.root, strings.TrimPrefix(m.Point, parent.Point))
}

func contains(dir, path string) bool {
	return dir == "/" || path == dir || strings.HasPrefix(path, dir+"/")
}
