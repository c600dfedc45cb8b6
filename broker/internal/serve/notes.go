package serve

import (
	"time"

	"github.com/csiward/csiward/broker/internal/core/notes"
)

// openNotes returns the notes of the driver's policies. The caller holds mu.
func (d *driver) openNotes() *notes.Store { return notes.Open(d.book, time.Now) }
