package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/operation"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// broker is one run of the real core and journal. Once it is dead its
// goroutines wind down, but nothing that they do reaches the world.
type broker struct {
	*world
	core     *operation.Core
	journal  *journal.Journal
	policies []chain.Policy
	names    []string
	calls    sync.WaitGroup
	dead     bool
	killed   chan struct{}
}

func (w *world) startBroker() {
	b := &broker{world: w, killed: make(chan struct{})}
	w.mu.Lock()
	var stored []journal.Change
	for _, text := range w.stored {
		var c journal.Change
		if err := json.Unmarshal(text, &c); err != nil {
			panic(err)
		}
		stored = append(stored, c)
	}
	w.current = b
	w.record(remark("the broker starts"))
	w.mu.Unlock()
	b.journal = journal.New(disk{b}, stored, fmt.Sprint("boot-", w.boots), slog.New(slog.DiscardHandler))
	b.core = operation.New(operation.Config{Instances: newRoutes(b), Book: b.journal.Book("model"), Mounts: table{w}, Observer: deaf{}})
	b.reload()
}

func (b *broker) reload() {
	b.policies, b.names = b.load(b.setup)
	b.core.Use(operation.Setup{SeesMounts: !b.setup.blind, Sticky: b.setup.sticky, Chain: chain.New(b.policies, func(name, volume string) bool {
		return b.bypass.Load().covers(name, volume)
	})})
	b.announce()
}

func (b *broker) announce() {
	e := configured{seesMounts: !b.setup.blind, enforcing: map[string]bool{}, policies: b.names}
	for _, v := range b.volumes {
		e.enforcing[v.id] = slices.ContainsFunc(b.policies, func(p chain.Policy) bool { return !p.Observe && !b.bypass.Load().covers(p.Name, v.id) })
	}
	b.note(e)
}

// note records what a living broker does.
func (b *broker) note(event fmt.Stringer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.dead {
		b.record(event)
	}
}

func (b *broker) isDead() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.dead
}

// reach crashes the broker if a step has asked for it at this point. The caller holds the lock.
func (b *broker) reach(point crashPoint) {
	if b.armed == point {
		b.armed = ""
		b.crash(point)
	}
}

// crash is kill -9. The caller holds the lock.
func (b *broker) crash(point crashPoint) {
	if b.dead {
		return
	}
	b.dead = true
	close(b.killed)
	b.record(crashed{point})
	b.tasks.Go(func() { b.finish(0) })
}

// finish waits for the running operations, cancelling them after patience, and closes the journal.
func (b *broker) finish(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	b.core.Drain(ctx)
	b.calls.Wait()
	_ = b.journal.Close() // The checker sees from the history whether the last commit failed.
}

// stop is a clean shutdown.
func (b *broker) stop() {
	b.mu.Lock()
	b.armed, b.current = "", nil
	dead := b.dead
	b.mu.Unlock()
	if dead {
		return
	}
	b.finish(20 * time.Second)
	b.note(stopped)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dead = true
}

type diskHealth int

const (
	sound diskHealth = iota
	full
	fullAfterOne // so that an intent is stored, and its outcome is not
	stalled
)

// disk is the model journal.Store.
type disk struct{ *broker }

func (disk) Close() error { return nil }

func (d disk) Commit(changes []journal.Change) error {
	d.mu.Lock()
	health := d.health
	if health == fullAfterOne {
		d.health = full
	}
	d.mu.Unlock()
	if health == full || health == stalled {
		d.note(diskTrouble)
	}
	if health == stalled {
		time.Sleep(time.Minute)
	}
	time.Sleep(time.Millisecond)

	d.mu.Lock()
	defer d.mu.Unlock()
	before, after := pointsOf(changes)
	if d.reach(before); d.dead || health == full {
		return errors.New("no space left on device")
	}
	for _, c := range changes {
		text, err := json.Marshal(c)
		if err != nil {
			return err
		}
		if bytes.Contains(text, []byte(secretMarker)) {
			d.record(broke{"G8", "a secret is in the record of " + c.Record.Place})
		}
		if d.stored[c.Record.Key] = text; c.Deleted {
			delete(d.stored, c.Record.Key)
		}
	}
	d.record(committed{slices.Clone(changes)})
	d.reach(after)
	return nil
}

func pointsOf(changes []journal.Change) (before, after crashPoint) {
	switch {
	case slices.ContainsFunc(changes, func(c journal.Change) bool { return c.Deleted }):
		return beforeDelete, afterDelete
	case slices.ContainsFunc(changes, func(c journal.Change) bool { return len(c.Record.Open) > 0 }):
		return beforeIntent, afterIntent
	}
	return beforeOutcome, afterOutcome
}

// deaf ignores the core's account of itself, so that the checker cannot come to rely on it.
type deaf struct{}

func (deaf) Begin(trace.Call) trace.Operation { return deaf{} }
func (deaf) Enter(trace.State)                {}
func (deaf) Step(trace.Step)                  {}
func (deaf) End(policy.Code, string)          {}
