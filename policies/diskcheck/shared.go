package diskcheck

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

const (
	// maxShared is the core's cap on a policy's shared notes. Claims take at most half.
	maxShared = 256
	// claimKeep covers the time from a decision until the journal has its OK.
	claimKeep    = 5 * time.Second
	leftoverKeep = 30 * 24 * time.Hour
)

func sharedNotes(e *policy.Event) int { return len(e.GetFacts().GetNotes().GetShared()) }

// volumeHash stands for an ID, which can be longer than a key.
func volumeHash(e *policy.Event) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(e.GetRequest().GetVolumeId()))
	return int64(hash.Sum64() >> 1)
}

func leftoverKey(e *policy.Event) string { return fmt.Sprintf("refused/%x", volumeHash(e)) }

// markLeftover notes that the volume's mount was refused. Where that cannot be undone, the
// mount would otherwise pass for one in use. The note is shared, so that a release leaves it.
func markLeftover(e *policy.Event) []*policy.NoteChange {
	if sharedNotes(e) >= maxShared {
		return nil
	}
	return []*policy.NoteChange{{Key: leftoverKey(e), Shared: true, KeepMs: leftoverKeep.Milliseconds()}}
}

func claimKey(d *policy.Disk) string { return "device/" + d.GetDevice() }

// claim takes the device for the volume. Of two volumes that are mounted at once, neither finds
// the other's OK in its facts. But decisions go one at a time, so the second finds this note.
func claim(e *policy.Event, d *policy.Disk) []*policy.NoteChange {
	if sharedNotes(e) >= maxShared/2 {
		return nil
	}
	return []*policy.NoteChange{{
		Key: claimKey(d), Shared: true, Number: volumeHash(e), Text: fmt.Sprintf("%.240s", e.GetRequest().GetVolumeId()), KeepMs: claimKeep.Milliseconds(),
	}}
}

// claimant returns the other volume that has just taken the device, unless nothing else shows that device any more.
func claimant(e *policy.Event, d *policy.Disk) string {
	if n := e.SharedNote(claimKey(d)); d.GetOtherMount() != "" && n.GetNumber() != volumeHash(e) {
		return n.GetText()
	}
	return ""
}

// forget clears the volume's claims and its mark after a teardown, since the next disk may get its device's number.
func forget(e *policy.Event) (changes []*policy.NoteChange) {
	shared := e.GetFacts().GetNotes().GetShared()
	for _, key := range slices.Sorted(maps.Keys(shared)) {
		if key == leftoverKey(e) || shared[key].GetNumber() == volumeHash(e) {
			changes = append(changes, &policy.NoteChange{Key: key, Shared: true, Clear: true})
		}
	}
	return changes
}
