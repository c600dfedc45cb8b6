package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/state/journal"
)

// createKey has no volume ID, so the records of all creates are found together.
func createKey(m *method.Method, name string) journal.Key {
	return journal.Key{Subject: m.Creates, Location: name}
}

// Unclaimed is something that the driver has created, and whose ID no caller has heard.
type Unclaimed struct {
	// Kind is volume, snapshot or group-snapshot.
	Kind string `json:"kind"`
	Name string `json:"name"`
	ID   string `json:"id"`
	// LastCall is when a caller last asked for it.
	LastCall time.Time `json:"lastCall"`
}

// Unclaimed returns them all, oldest first.
func (s Source) Unclaimed() (all []Unclaimed) {
	for _, r := range s.Book.Volume("") {
		if r.CreatedID != "" {
			all = append(all, Unclaimed{Kind: string(r.Subject), Name: r.Location, ID: r.CreatedID, LastCall: r.Touched})
		}
	}
	slices.SortFunc(all, func(a, b Unclaimed) int { return cmp.Or(a.LastCall.Compare(b.LastCall), cmp.Compare(a.ID, b.ID)) })
	return all
}
