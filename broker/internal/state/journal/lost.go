package journal

import (
	"fmt"
	"os"
)

// A file that cannot be used is moved to its path with one of these added.
const (
	damagedSuffix = ".damaged"
	newerSuffix   = ".newer"
)

// lostFile is at its path, or will be once it has been moved.
type lostFile struct {
	path  string
	moved bool
}

func (f *file) findLost() *lostFile {
	for _, suffix := range []string{damagedSuffix, newerSuffix} {
		if _, err := os.Lstat(f.path + suffix); err == nil {
			return &lostFile{f.path + suffix, true}
		}
	}
	return nil
}

// CheckLost notices that the operator has deleted a file that was moved aside. It can hang with the disk.
func (j *Journal) CheckLost() {
	if j.file == nil {
		return
	}
	if lost := j.file.lost.Load(); lost != nil && lost.moved {
		j.file.lost.CompareAndSwap(lost, j.file.findLost())
	}
}

// Incomplete says why the book may lack records that were stored, unless the operator has accepted that.
func (b *Book) Incomplete() error {
	if !b.Loaded() {
		return fmt.Errorf("%w; csiward status says why", errUnread)
	}
	if f := b.journal.file; f != nil {
		if lost := f.lost.Load(); lost != nil {
			return fmt.Errorf("an earlier journal could not be used; restore it from a backup, or go on without it by deleting %s", lost.path)
		}
	}
	return nil
}
