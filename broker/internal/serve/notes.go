package serve

import (
	"fmt"
	"os"
	"time"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/journal"
	"github.com/csiward/csiward/broker/internal/core/notes"
)

// openNotes returns the notes of the driver's policies. The caller holds mu.
func (d *driver) openNotes() *notes.Store {
	store := notes.Open(d.book, time.Now)
	store.Lost = d.broker.lostNotes
	run := store.Share(d.cluster.Notes(), d.enforcingModules)
	d.broker.background.Go(func() { run(d.finishing) })
	return store
}

// enforcingModules are the only policies that may come to depend on the API server for their notes.
func (d *driver) enforcingModules() (owners []notes.Owner) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.setup.Loaded {
		if c := p.Config; c.Wasm+c.Exec != "" && !c.FromProfile && p.Mode == config.Enforce {
			owners = append(owners, notes.Owner{Policy: c.Name})
		}
	}
	return owners
}

// findLostJournal looks for a journal that could not be used. Only the keeper calls it, since it can hang with the disk.
func (b *broker) findLostJournal() {
	var lost *string
	for _, suffix := range []string{journal.DamagedSuffix, journal.NewerSuffix} {
		if _, err := os.Lstat(b.dir.Path(journalFile + suffix)); err == nil {
			lost = new(b.dir.Path(journalFile + suffix))
		}
	}
	b.lostJournal.Store(lost)
}

func (b *broker) lostNotes() error {
	if path := b.lostJournal.Load(); path != nil {
		return fmt.Errorf("its notes were in a journal that could not be used; restore that from a backup, or go on without them by deleting %s", *path)
	}
	return nil
}
