package journal

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// Book is one driver's records. Reads come from memory, and see a change at
// once, whether or not it is on disk yet.
type Book struct {
	journal *Journal
	driver  string

	// Guarded by the journal's lock. Records change in place, so only copies leave it.
	records  map[Key]*Record
	byVolume index
	byPath   index
	// byTrait has the records of each volume that have the trait.
	byTrait [traits]index
	// ordered is the keys of byVolume, sorted, or nil if one has been added since.
	ordered []string
	// draft is the record being changed. A local variable would cost an allocation for each change.
	draft Record
}

// index only appends to its slices, so one that was taken under the lock can be walked without it.
type index map[string][]*Record

func (x index) remove(name string, r *Record) {
	switch i := slices.Index(x[name], r); {
	case i < 0:
	case len(x[name]) == 1:
		delete(x, name)
	default:
		x[name] = slices.Concat(x[name][:i], x[name][i+1:])
	}
}

// Len returns the number of records.
func (b *Book) Len() int {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	return len(b.records)
}

// Get returns the key's record, or the zero one.
func (b *Book) Get(key Key) Record {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	return b.get(key)
}

func (b *Book) get(key Key) Record {
	if r := b.records[key]; r != nil {
		return *r
	}
	return Record{}
}

// Volume copies all the records of a volume, which may have thousands. A call uses [Book.Each] or [Book.With].
func (b *Book) Volume(id string) []Record {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	records := make([]Record, len(b.byVolume[id]))
	for i, r := range b.byVolume[id] {
		records[i] = *r
	}
	return records
}

// OthersAtPath returns the other stages and publishes at the key's path, for any volume.
func (b *Book) OthersAtPath(key Key) (records []Record) {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	for _, other := range b.byPath[key.Location] {
		if other.Key != key {
			records = append(records, *other)
		}
	}
	return records
}

// Idle returns the records that have not changed for so long.
func (b *Book) Idle(atLeast time.Duration) (records []Record) {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	since := time.Now().Add(-atLeast)
	for _, r := range b.records {
		if !r.Touched.After(since) {
			records = append(records, *r)
		}
	}
	return records
}

// All returns every record, by volume and then by location.
func (b *Book) All() []Record {
	b.journal.mu.Lock()
	records := make([]Record, 0, len(b.records))
	for _, r := range b.records {
		records = append(records, *r)
	}
	b.journal.mu.Unlock()
	slices.SortFunc(records, func(x, y Record) int {
		return cmp.Or(cmp.Compare(x.Volume, y.Volume), cmp.Compare(x.Location, y.Location))
	})
	return records
}

// Apply changes the key's record. After the commit, all that had to be stored of
// that record is on disk, earlier changes included.
func (b *Book) Apply(key Key, t Transition) Commit {
	if !key.fits() {
		return Unsaved(errKeyTooLong)
	}
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	b.apply(key, t)
	return b.journal.flush(entry{b, key})
}

func (b *Book) apply(key Key, t Transition) {
	r, now := &b.draft, time.Now()
	*r = b.get(key)
	existed := r.Exists()
	result := t.apply(r, now)
	switch {
	case result == unchanged, !existed && result != stored:
		return
	case result == deleted:
		old := b.records[key]
		delete(b.records, key)
		delete(b.journal.leases.firsts, entry{b, key})
		b.byVolume.remove(key.Volume, old)
		b.byPath.remove(key.Location, old)
		b.file(old, old, &Record{})
	default:
		r.Key, r.Boot, r.Touched = key, b.journal.boot.ID, now
		b.put(*r)
	}
	if result != inMemory {
		b.journal.dirty[entry{b, key}] = true
	}
}

// Flush returns the commit after which the key's earlier writes are on disk.
func (b *Book) Flush(key Key) Commit {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	return b.journal.flush(entry{b, key})
}

func (b *Book) put(r Record) {
	old := b.records[r.Key]
	if old == nil {
		b.add(new(r))
		return
	}
	r.Key = old.Key // so that the indexes and the record share one copy of its text
	b.file(old, old, &r)
	*old = r
	b.journal.leases.track(entry{b, r.Key}, old)
}

// add keeps r itself, which must be the first record of its key.
func (b *Book) add(r *Record) {
	if len(b.byVolume[r.Volume]) == 0 {
		b.ordered = nil
	}
	b.records[r.Key], b.byVolume[r.Volume] = r, append(b.byVolume[r.Volume], r)
	if r.Subject != method.Attach {
		b.byPath[r.Location] = append(b.byPath[r.Location], r)
	}
	b.file(r, &Record{}, r)
	b.journal.leases.track(entry{b, r.Key}, r)
}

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

// Trait marks the few records that a call needs of a volume, however many pods share it.
type Trait int

// The traits.
const (
	// Staged records are those of stages.
	Staged Trait = iota
	// Unanswered records have Doubts or Removing.
	Unanswered
	// Writable records have a WritableDevice.
	Writable
	// BareBlock records are of raw block publishes that succeeded, and were not seen to mount. Those of all volumes are filed under "".
	BareBlock
	traits
)

func (t Trait) of(r *Record) bool {
	switch t {
	case Staged:
		return r.Subject == method.Stage
	case Unanswered:
		return len(r.Doubts) > 0 || len(r.Removing) > 0
	case Writable:
		return r.Success.WritableDevice != ""
	default:
		return r.Subject == method.Publish && r.AccessType == policy.AccessType_BLOCK && !r.Success.IsZero() && !r.Seen.Mounted
	}
}

func (t Trait) under(r *Record) string {
	if t == BareBlock {
		return ""
	}
	return r.Volume
}

// file moves r among the traits, as its content goes from before to after.
func (b *Book) file(r, before, after *Record) {
	for t := range traits {
		switch had, has, name := t.of(before), t.of(after), t.under(r); {
		case had && !has:
			b.byTrait[t].remove(name, r)
		case has && !had:
			if b.byTrait[t] == nil {
				b.byTrait[t] = index{}
			}
			b.byTrait[t][name] = append(b.byTrait[t][name], r)
		}
	}
}

// Each yields the records of a volume, oldest first, and copies only those that are taken.
// The loop's body runs without the journal's lock. No record that stays meanwhile is missed.
func (b *Book) Each(volume string) iter.Seq[Record] { return b.walk(&b.byVolume, volume) }

// With is Each for the records that had the trait when the loop began.
func (b *Book) With(t Trait, volume string) iter.Seq[Record] { return b.walk(&b.byTrait[t], volume) }

func (b *Book) walk(x *index, volume string) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		b.journal.mu.Lock()
		records := (*x)[volume]
		b.journal.mu.Unlock()
		for _, kept := range records {
			b.journal.mu.Lock()
			r := b.get(kept.Key)
			b.journal.mu.Unlock()
			if r.Exists() && !yield(r) {
				return
			}
		}
	}
}

// Suspicions returns the book that holds the suspicions of this book's driver.
func (b *Book) Suspicions() *Book { return b.journal.Book(b.driver + "#suspicions") }
