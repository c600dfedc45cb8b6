package mounts

import (
	"path/filepath"
	"slices"
	"strings"
)

// Mount is one line of the mount table. Its options may hold credentials.
type Mount struct {
	ID                    int
	Point, FsType, Device string
	Options, SuperOptions []string

	root, source string
}

// Filesystem is what a mount shows: one directory of one device. A stage and its
// bind mounts have the same. Folders of one share differ, as each can go stale alone.
type Filesystem struct {
	Device, Root string
	// source alone names the folder on NFS, whose root always reads "/". It may hold credentials.
	source string
}

// Filesystem returns what the mount shows.
func (m *Mount) Filesystem() Filesystem { return Filesystem{m.Device, m.root, m.source} }

// snapshot is the table as one parse found it. It is never changed.
type snapshot struct {
	sorted []*line // by point
	byID   map[int]*line
	root   *line
	// size is the length of its text, and skipped counts the lines that could not be read.
	size, skipped int
}

func newSnapshot(text string) *snapshot {
	count := strings.Count(text, "\n") + 1
	s := &snapshot{size: len(text), sorted: make([]*line, 0, count), byID: make(map[int]*line, count)}
	lines := make([]line, 0, count)
	for row := range strings.Lines(text) {
		l, ok := parseLine(strings.TrimSuffix(row, "\n"))
		if !ok {
			s.skipped++
			continue
		}
		lines = append(lines, l)
		added := &lines[len(lines)-1]
		s.sorted, s.byID[l.id] = append(s.sorted, added), added
	}
	slices.SortFunc(s.sorted, func(a, b *line) int { return strings.Compare(a.point, b.point) })
	for _, l := range s.at("/") {
		if s.byID[l.parent] == nil || l.parent == l.id {
			s.root = l
		}
	}
	return s
}

// from returns the mounts whose point does not sort before the given one.
func (s *snapshot) from(point string) []*line {
	i, _ := slices.BinarySearchFunc(s.sorted, point, func(l *line, point string) int { return strings.Compare(l.point, point) })
	return s.sorted[i:]
}

// at returns the mounts at path, hidden ones too.
func (s *snapshot) at(path string) []*line {
	lines, n := s.from(path), 0
	for n < len(lines) && lines[n].point == path {
		n++
	}
	return lines[:n]
}

// within returns the mounts at and below path, hidden ones too.
func (s *snapshot) within(path string) []*line {
	below := s.from(path + "/")
	return slices.Concat(s.at(path), below[:len(below)-len(s.from(path+"0"))]) // '0' follows '/'
}

// covering returns the mount that a lookup of path ends in, as the kernel would
// find it: mounts that a later one hides do not count.
func (s *snapshot) covering(path string) *line {
	l := s.root
	for end := 1; l != nil && end <= len(path); end++ {
		if end == 1 || end == len(path) || path[end] == '/' {
			l = topOf(s.at(path[:end]), l)
		}
	}
	return l
}

// topOf returns the top of the stack that the mounts of one point form on base.
func topOf(mounts []*line, base *line) *line {
	if len(mounts) == 0 {
		return base
	}
	on := make(map[int]*line, len(mounts))
	for _, l := range mounts {
		if l.parent != l.id {
			on[l.parent] = l
		}
	}
	// An ID that was reused while the table was read could make a circle.
	for i := 0; i < len(mounts) && on[base.id] != nil; i++ {
		base = on[base.id]
	}
	return base
}

// top returns the shallowest of the mounts that can be reached, or nil. They are sorted by point.
func (s *snapshot) top(mounts []*line) *Mount {
	var top *line
	for i, l := range mounts {
		if i > 0 && l.point == mounts[i-1].point || top != nil && strings.Count(l.point, "/") >= strings.Count(top.point, "/") {
			continue
		}
		if reached := s.covering(l.point); reached != nil && reached.point == l.point {
			top = reached
		}
	}
	if top == nil {
		return nil
	}
	return top.mount()
}

// boundElsewhere reports whether a filesystem mounted within path, or a part of
// it, is also mounted at some other place.
func (s *snapshot) boundElsewhere(path string) bool {
	inside := s.within(path)
	for _, l := range inside {
		for _, other := range s.sorted {
			if other.device == l.device && contains(l.root, other.root) &&
				!slices.ContainsFunc(inside, func(in *line) bool { return s.location(in) == s.location(other) }) {
				return true
			}
		}
	}
	return false
}

// location names the directory that a mount sits on. It is the same for the
// copies that propagation makes where one directory is visible at several paths.
func (s *snapshot) location(l *line) string {
	parent := s.byID[l.parent]
	if parent == nil {
		return l.point
	}
	return parent.device + filepath.Join(parent.root, strings.TrimPrefix(l.point, parent.point))
}

func contains(dir, path string) bool {
	return dir == "/" || path == dir || strings.HasPrefix(path, dir+"/")
}
