package mounts

import (
	"slices"
	"strings"
)

// ordered is lines in the order of a key that is shaped like a path. Of those with one key, the newest are first.
type ordered struct {
	key   func(*line) string
	lines []*line
}

// update drops the lines that are marked as removed, if there are any, and merges the added ones in.
func (o *ordered) update(added []*line, anyRemoved bool) {
	if anyRemoved {
		o.lines = slices.DeleteFunc(o.lines, func(l *line) bool { return l.removed })
	}
	slices.SortFunc(added, func(a, b *line) int { return strings.Compare(o.key(a), o.key(b)) })
	unmoved := len(o.lines)
	o.lines = append(o.lines, added...)
	for i, l := range slices.Backward(added) {
		at := o.search(o.lines[:unmoved], o.key(l))
		copy(o.lines[at+i+1:], o.lines[at:unmoved])
		o.lines[at+i], unmoved = l, at
	}
}

// search counts the lines that sort before the key.
func (o *ordered) search(lines []*line, key string) int {
	i, _ := slices.BinarySearchFunc(lines, key, func(l *line, key string) int { return strings.Compare(o.key(l), key) })
	return i
}

// at returns the lines that have the key. No key holds a zero byte.
func (o *ordered) at(key string) []*line {
	lines := o.lines[o.search(o.lines, key):]
	if len(lines) == 0 || o.key(lines[0]) != key {
		return nil
	}
	return lines[:o.search(lines, key+"\x00")]
}

// below returns the lines whose keys lie below this one. '0' follows '/'.
func (o *ordered) below(key string) []*line {
	return o.lines[o.search(o.lines, key+"/"):o.search(o.lines, key+"0")]
}
