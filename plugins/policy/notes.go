package policy

import "time"

// VolumeNote returns the note that the policy keeps under this key for the
// call's volume, or nil. The hook must ask for [Fact_NOTES].
func (x *Event) VolumeNote(key string) *Note { return x.GetFacts().GetNotes().GetVolume()[key] }

// SharedNote returns the note that the whole policy keeps under this key, or
// nil. The hook must ask for [Fact_SHARED_NOTES].
func (x *Event) SharedNote(key string) *Note { return x.GetFacts().GetNotes().GetShared()[key] }

// Total returns the sum of all volumes' summed notes with this key. The hook
// must ask for [Fact_SHARED_NOTES].
func (x *Event) Total(key string) int64 { return x.GetFacts().GetNotes().GetTotals()[key] }

// SetNote sets a note of the call's volume.
func SetNote(key, text string, keep time.Duration) *NoteChange {
	return &NoteChange{Key: key, Text: text, KeepMs: keep.Milliseconds()}
}

// ClearNote clears a note of the call's volume.
func ClearNote(key string) *NoteChange { return &NoteChange{Key: key, Clear: true} }

// Remember changes notes, and nothing else.
func Remember(changes ...*NoteChange) *Decision { return &Decision{Notes: changes} }
