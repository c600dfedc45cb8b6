package operation

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/core/deaths"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/facts"
	"github.com/csiward/csiward/broker/internal/core/queue"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/broker/internal/state/notes"
	"github.com/csiward/csiward/internal/wait"
)

// Config is what a Core works with for all its life.
type Config struct {
	Instances wire.Instances
	Book      *journal.Book
	Mounts    evidence.Mounts
	Observer  trace.Observer
	// These two are optional.
	Cluster           facts.Cluster
	VolumeAttachments evidence.VolumeAttachments
	// Disks, if set, gives the facts about block devices.
	Disks facts.Disks
	// Tape, if set, keeps the latest calls for a replay.
	Tape *tape.Tape
	// Notes, if set, takes the place of those beside Book, on the real clock.
	Notes *notes.Store
	// Now, if set, takes the place of the real clock in the count of G13.
	Now func() time.Time
	// Sleep, if set, takes the place of real time in a back-off.
	Sleep func(ctx context.Context, d time.Duration) error
	// Await, if set, takes the place of real time in the wait for a mount.
	Await func(ctx context.Context, limit time.Duration, mounted func() bool) bool
	// Background, if set, takes the place of a goroutine for what follows an operation.
	Background func(work func())
	// Deaths, if set, takes the place of a log that knows nothing of how an instance ended.
	Deaths *deaths.Log
}

// withDefaults fills in the real clock, and what is optional.
func (config Config) withDefaults() Config {
	if config.Sleep == nil {
		config.Sleep = wait.Sleep
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	if config.Notes == nil {
		config.Notes = notes.Open(config.Book, time.Now)
	}
	if config.Deaths == nil {
		config.Deaths = deaths.New(config.Instances, nil, time.Now)
	}
	if config.Background == nil {
		config.Background = func(work func()) { go work() }
	}
	if config.Await == nil {
		config.Await = pollUntil
	}
	return config
}

// The pauses between looks for a mount. A look costs little while the table is unchanged.
const (
	firstLookPause   = 5 * time.Millisecond
	longestLookPause = 100 * time.Millisecond
)

// pollUntil reports whether the condition came true within the limit.
func pollUntil(ctx context.Context, limit time.Duration, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := wait.Backoff(0); !condition(); {
		if wait.Sleep(ctx, pause.Next(firstLookPause, longestLookPause)) != nil {
			return condition()
		}
	}
	return true
}

// RefillBudget is for a scripted clock, on which no time would refill the retry
// budget. No call may be running.
func (c *Core) RefillBudget() { c.budget = queue.Budget{} }

// AssumeSuspected sets the count of G13 for the call's path, as a case describes it.
func (c *Core) AssumeSuspected(decoded *call.Call, calls int, heldFor time.Duration) {
	c.newOperation(Setup{}, decoded).suspicion.Keep(journal.Suspicion{Calls: calls, Since: c.Now().Add(-heldFor)})
}
