package journal

import (
	"maps"
	"slices"
)

// VolumesAfter returns the first count volumes whose IDs sort after the given
// one, in order. Some may have lost their records. The caller must not change
// the slice. The IDs are sorted again only after a volume has been added.
func (b *Book) VolumesAfter(id string, count int) []string {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	if b.ordered == nil {
		b.ordered = slices.Sorted(maps.Keys(b.byVolume))
	}
	from, found := slices.BinarySearch(b.ordered, id)
	if found {
		from++
	}
	return slices.Clip(b.ordered[from:min(from+count, len(b.ordered))])
}
