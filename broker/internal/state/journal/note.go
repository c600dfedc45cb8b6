package journal

import (
	"fmt"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
)

// Notes are records in a book of their own, and so are the amendments that wait for their ConfigMap.
const (
	notesSuffix                     = "#notes"
	amendmentsSuffix                = "#amendments"
	noteSubject      method.Subject = "note"
)

// The services whose calls set notes. Identity calls count as the node's.
const (
	NodeService       = "node"
	ControllerService = "controller"
)

// Note is one value that a policy keeps between calls. It holds no secret.
type Note struct {
	Policy string `json:"policy"`
	// Observed is set if the policy only observed when it set the note.
	Observed bool `json:"observed,omitempty"`
	// Kind is "volume" or "snapshot", and is empty for a shared note. ID is empty
	// until the create of Name has succeeded.
	Kind string `json:"kind,omitempty"`
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// Service is that of the call which set the note. The first release with notes did not store it.
	Service string `json:"service,omitempty"`

	Key     string    `json:"key"`
	Text    string    `json:"text,omitempty"`
	Number  int64     `json:"number,omitempty"`
	Summed  bool      `json:"summed,omitempty"`
	Set     time.Time `json:"set"`
	Expires time.Time `json:"expires"`
	// Timed is set if a call that can be taken back, such as an attach, gave the note a time of its own.
	Timed bool `json:"timed,omitempty"`
}

// Lasts reports whether the note stays until its volume's delete, whatever Expires says: it is a share of a total,
// the volume exists, and the broker gets the controller's calls. Only a create gives a note a name.
func (n *Note) Lasts() bool {
	return n.Summed && n.ID != "" && !n.Timed && (n.Service == ControllerService || n.Name != "")
}

// RecordKey is the key of the note's record.
func (n *Note) RecordKey() Key {
	volume := n.Kind + " id " + n.ID
	if n.ID == "" {
		volume = n.Kind + " name " + n.Name
	}
	return Key{Subject: noteSubject, Volume: volume, Location: fmt.Sprintf("%q %t %s", n.Policy, n.Observed, n.Key)}
}

// Notes returns the book that holds the notes of this book's driver.
func (b *Book) Notes() *Book { return b.journal.Book(b.driver + notesSuffix) }

// Amendments returns the book of the changes to these notes' ConfigMap that have yet to be made.
func (b *Book) Amendments() *Book { return b.journal.Book(b.driver + amendmentsSuffix) }

// PutNotes stores the notes, and removes those that are nil, all in one commit.
func (b *Book) PutNotes(notes map[Key]*Note) (commit Commit) {
	b.journal.mu.Lock()
	defer b.journal.mu.Unlock()
	for key, note := range notes {
		b.apply(key, NoteChanged{note})
		if b.journal.dirty[entry{b, key}] {
			commit = b.journal.flush(entry{b, key})
		}
	}
	return commit
}
