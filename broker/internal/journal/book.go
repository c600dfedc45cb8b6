package journal

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/method"
)

// Book is one driver's records. Reads come from memory, and see a change at
// once, whether or not it is on disk yet.
type Book struct {
	journal *Journal
	driver  string

	// Guarded by the journal's lock.
	records  map[Key]Record
	byVolume index
	byPath   index
	// draft is the record being changed, which as a local one would be allocated each time.
	draft Record
}

type index map[string][]Key

func (x index) remove(name string, key Key) {
	if x[name] = slices.DeleteFunc(x[name], func(k Key) bool { return k == key }); len(x[name]) == 0 {
		delete(x, name)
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
	return b.records[key]
}

// Volume returns the records of a volume.
func (b *Book) Volume(id string) []Record {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	records := make([]Record, len(b.byVolume[id]))
	for i, key := range b.byVolume[id] {
		records[i] = b.records[key]
	}
	return records
}

// Rivals returns the other stages and publishes at the key's path, for any volume.
func (b *Book) Rivals(key Key) (records []Record) {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	for _, other := range b.byPath[key.Place] {
		if other != key {
			records = append(records, b.records[other])
		}
	}
	return records
}

// All returns every record, by volume and then by place.
func (b *Book) All() []Record {
	b.journal.mu.Lock()
	records := slices.Collect(maps.Values(b.records))
	b.journal.mu.Unlock()
	slices.SortFunc(records, func(x, y Record) int {
		return cmp.Or(cmp.Compare(x.Volume, y.Volume), cmp.Compare(x.Place, y.Place))
	})
	return records
}

// Write changes the key's record, making it if need be, and starts storing it.
// change runs under the journal's lock.
func (b *Book) Write(key Key, change func(*Record)) Commit {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	b.change(key, change)
	return b.journal.store(entry{b, key})
}

// Note changes an existing record in memory only. It is for changes whose loss
// in a crash leaves the stored record on the safe side.
func (b *Book) Note(key Key, change func(*Record)) {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	if b.records[key].Exists() {
		b.change(key, change)
	}
}

// Delete removes the key's record if drop, run under the journal's lock, agrees.
func (b *Book) Delete(key Key, drop func(Record) bool) Commit {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	if r := b.records[key]; !r.Exists() || !drop(r) {
		return Commit{}
	}
	delete(b.records, key)
	b.byVolume.remove(key.Volume, key)
	b.byPath.remove(key.Place, key)
	return b.journal.store(entry{b, key})
}

// Flush returns the commit after which the key's earlier writes are on disk.
func (b *Book) Flush(key Key) Commit {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	return b.journal.flush(entry{b, key})
}

// IntentStored reports whether a crash now could leave an open intent for the key.
func (b *Book) IntentStored(key Key) bool {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	e := entry{b, key}
	return b.journal.storedIntents[e] || !b.journal.writing[e].Intent.IsZero()
}

func (b *Book) change(key Key, change func(*Record)) {
	r := &b.draft
	*r = b.records[key]
	r.Key = key
	change(r)
	r.Boot, r.Touched = b.journal.boot, time.Now()
	b.put(*r)
}

func (b *Book) put(r Record) {
	if !b.records[r.Key].Exists() {
		b.byVolume[r.Volume] = append(b.byVolume[r.Volume], r.Key)
		if r.Subject != method.Attach {
			b.byPath[r.Place] = append(b.byPath[r.Place], r.Key)
		}
	}
	b.records[r.Key] = r
}
