package journal

import "time"

// Suspicion is the count of G13 for one method at one path. It is a record in a book of
// its own, since a stage's or a publish's record ends with each undo.
type Suspicion struct {
	// Policy and Reason are those of the latest decision that counted. Reason holds no secret.
	Policy string `json:"policy"`
	Reason string `json:"reason"`
	// Calls were kept from the driver's outcome, the first at Since. Last is when the record last mattered.
	Calls int       `json:"calls"`
	Since time.Time `json:"since,omitzero"`
	Last  time.Time `json:"last"`
	// LetGo is when the core first dropped a decision for it.
	LetGo time.Time `json:"letGo,omitzero"`
	// UndoFailed is set if the latest undo did not clear the path.
	UndoFailed bool `json:"undoFailed,omitempty"`
	// OnlyUndos is set if each of the calls had proof, and counts only because its undo failed.
	OnlyUndos bool `json:"onlyUndos,omitempty"`
	// Succeeded is set once a call has.
	Succeeded bool `json:"succeeded,omitempty"`
}

// Suspicions returns the book that holds the suspicions of this book's driver.
func (b *Book) Suspicions() *Book { return b.journal.Book(b.driver + "#suspicions") }
