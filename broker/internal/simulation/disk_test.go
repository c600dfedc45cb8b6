package simulation

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/state/journal"
)

type diskHealth int

const (
	sound diskHealth = iota
	full
	// hung commits wait until the disk's health changes.
	hung
	// These two let one more commit through, so that an intent is stored and its outcome is not.
	fullAfterOne
	hungAfterOne
	// stalled commits take a minute, and slow ones most of a second.
	stalled
	slow
	// erring commits fail, though they reach the disk.
	erring
	// unreadable is full, and a broker that starts cannot read the journal either.
	unreadable
)

func diskHealths() []diskHealth {
	return []diskHealth{sound, sound, sound, full, hung, fullAfterOne, fullAfterOne, hungAfterOne, hungAfterOne, stalled, slow, erring, unreadable}
}

// disk is the model journal.Store.
type disk struct{ *broker }

func (disk) Close() error { return nil }

func (d disk) read() (stored []*journal.Change, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.health == unreadable || d.dead {
		return nil, errors.New("input/output error")
	}
	for _, text := range d.stored {
		c := &journal.Change{}
		if err := json.Unmarshal(text, c); err != nil {
			panic(err)
		}
		stored = append(stored, c)
	}
	d.record(journalRead)
	return stored, nil
}

func (d disk) Probe() error {
	if d.hangs() {
		d.note(diskTrouble)
	}
	for d.hangs() {
		time.Sleep(pollEvery)
	}
	return nil
}

func (d disk) Commit(changes []journal.Change) error {
	health := d.begin(changes)
	switch health {
	case stalled:
		time.Sleep(time.Minute)
	case slow:
		time.Sleep(900 * time.Millisecond)
	case hung:
		for d.hangs() {
			time.Sleep(pollEvery)
		}
	}
	time.Sleep(time.Millisecond)

	d.mu.Lock()
	defer d.mu.Unlock()
	before, after := pointsOf(changes)
	if d.reach(before); d.dead || health == full || health == unreadable {
		return fmt.Errorf("%w: no space left on device", journal.ErrNotStored)
	}
	for _, c := range changes {
		text, err := json.Marshal(c)
		if err != nil {
			return err
		}
		if bytes.Contains(text, []byte(secretMarker)) {
			d.record(broke{"G8", "a secret is in the record of " + c.Record.Location})
		}
		if d.stored[c.Record.Key] = text; c.Deleted {
			delete(d.stored, c.Record.Key)
		}
	}
	d.record(committed{changes: slices.Clone(changes), troubled: health != sound})
	if d.reach(after); health == erring {
		return errors.New("input/output error")
	}
	return nil
}

// begin returns the health that this commit meets.
func (d disk) begin(changes []journal.Change) diskHealth {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.dead {
		return full
	}
	for _, c := range changes {
		if c.Record.Intent.First {
			d.record(offered{c.Record.Key, c.Lease - time.Duration(time.Now().UnixNano())})
			if d.health == hung {
				d.record(broke{"G11", "a lease for " + c.Record.Location + " goes to a disk that hung before"})
			}
		}
	}
	switch {
	case d.health == sound:
	case d.health != fullAfterOne && d.health != hungAfterOne:
		d.record(diskTrouble)
		return d.health
	case !slices.ContainsFunc(changes, func(c journal.Change) bool { return len(c.Record.Open) > 0 && c.Record.Intent.First }):
	case d.health == fullAfterOne:
		d.health = full
	default:
		d.health = hung
	}
	return sound
}

func (d disk) hangs() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.health == hung && !d.dead
}

func pointsOf(changes []journal.Change) (before, after crashPoint) {
	switch {
	case len(changes) == 0:
		return "", ""
	case slices.ContainsFunc(changes, func(c journal.Change) bool { return c.Deleted }):
		return beforeDelete, afterDelete
	case slices.ContainsFunc(changes, func(c journal.Change) bool { return len(c.Record.Open) > 0 }):
		return beforeIntent, afterIntent
	}
	return beforeOutcome, afterOutcome
}

// offered is the beginning of a write of a first intent, whether or not that reaches the disk.
type offered struct {
	key   journal.Key
	lease time.Duration
}

func (e offered) String() string {
	return fmt.Sprintf("        a first intent for %s, with a lease of %s, is on its way to disk", e.key.Location, e.lease)
}

// routed is an operation getting its instance. Only the disk and a running undo can keep the RPC back now.
type routed struct{ op opID }

func (e routed) String() string { return fmt.Sprintf("op %d:   has an instance", e.op) }
