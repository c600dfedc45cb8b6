package serve

import (
	"time"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/state/notes"
)

// openNotes returns the notes of the driver's policies. The caller holds mu.
func (d *driver) openNotes() *notes.Store {
	store := notes.Open(d.book, time.Now)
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
