package notes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/csiward/csiward/broker/internal/state/journal"
)

// maxAmendments bounds the journal while the remote stays out of reach.
const maxAmendments = 10000

// amendment is a change of the remote's notes that no call depends on. It waits in the
// journal until the remote has it, and does no harm if it is made twice.
type amendment struct {
	Created Subject `json:"created,omitzero"`
	Deleted Subject `json:"deleted,omitzero"`
	// To takes the place of From, unless that has changed.
	From *journal.Note `json:"from,omitempty"`
	To   *journal.Note `json:"to,omitempty"`
}

func (a amendment) applyTo(s *Store) journal.Commit {
	return s.update(func() {
		switch {
		case a.Created.ID != "":
			s.move(a.Created)
		case a.Deleted.ID != "":
			s.clear(a.Deleted)
		default:
			s.exchange(a.From, a.To)
		}
	})
}

// amend shows in the copy at once.
func (s *Store) amend(a amendment) journal.Commit {
	if !s.hasRemote() || s.remote.amendments.Len() >= maxAmendments {
		return journal.Commit{}
	}
	r := s.remote
	text, _ := json.Marshal(a) // it has only strings, numbers and times
	defer r.wakeUp()
	r.mu.Lock()
	defer r.mu.Unlock()
	if copied := r.copied.Load(); copied != nil {
		a.applyTo(copied)
	}
	r.lastAmended = max(r.lastAmended+1, s.now().UnixNano())
	record := &journal.Note{ID: cmp.Or(a.Created.ID, a.Deleted.ID), Key: fmt.Sprintf("%020d", r.lastAmended), Text: string(text)}
	return r.amendments.PutNotes(map[journal.Key]*journal.Note{record.RecordKey(): record})
}

func (r *rounds) amends(id string) bool {
	return slices.ContainsFunc(r.amendments.All(), func(record journal.Record) bool { return record.Note != nil && record.Note.ID == id })
}

// applyAmendments makes those that wait, in order. It returns what removes them from the journal.
func (r *rounds) applyAmendments(to *Store) (done map[journal.Key]*journal.Note) {
	done = map[journal.Key]*journal.Note{}
	records := r.amendments.All()
	slices.SortFunc(records, func(a, b journal.Record) int { return cmp.Compare(a.Location, b.Location) })
	for _, record := range records {
		var a amendment
		if done[record.Key] = nil; record.Note != nil && json.Unmarshal([]byte(record.Note.Text), &a) == nil {
			a.applyTo(to)
		}
	}
	return done
}
