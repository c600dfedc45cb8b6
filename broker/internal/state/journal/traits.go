package journal

import (
	"iter"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// Trait marks the few records that a call needs of a volume, however many pods share it.
type Trait int

// The traits.
const (
	// Staged records are those of stages.
	Staged Trait = iota
	// Unsettled records have Doubts or Removing.
	Unsettled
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
	case Unsettled:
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
