// Package operation runs each call to a driver: it takes the call's turn, asks
// the policies, carries out what the guards allow, and keeps the journal.
package operation

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/deaths"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/flight"
	"github.com/csiward/csiward/broker/internal/core/listings"
	"github.com/csiward/csiward/broker/internal/core/queue"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/core/turn"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/broker/internal/state/notes"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// Config is what a Core works with for all its life.
type Config struct {
	Instances wire.Instances
	Book      *journal.Book
	Mounts    evidence.Mounts
	Observer  trace.Observer
	// These two are optional.
	Cluster           Cluster
	VolumeAttachments evidence.VolumeAttachments
	// Disks, if set, gives the facts about block devices.
	Disks Disks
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

// Cluster is what the broker reads from Kubernetes.
type Cluster interface {
	// PersistentVolume returns nil for a volume that is known to have no PV, and an error if that cannot be known.
	// With confirm the answer comes from the API server, and not from a copy that may lag.
	PersistentVolume(ctx context.Context, volumeID string, confirm bool) (*policy.PersistentVolume, error)
}

// Setup is what a reload can change. An operation keeps the one with which it sent its first attempt.
type Setup struct {
	Chain              *chain.Chain
	SeesMounts, Sticky bool
}

// Core runs the operations of one driver.
type Core struct {
	Config
	// hashKey keys the hashes of secrets, and never leaves memory.
	hashKey []byte
	turns   turn.Turns
	// undos holds a claim for each undo that is under way.
	undos      turn.Turns
	queues     queue.Queues
	flights    flight.Flights
	listings   listings.Store
	budget     queue.Budget
	stages     heldStages
	promised   promisedLists
	lastErrors lastErrors
	suspicions *journal.Book
	sweeps     sweeps
	holds      holds
	targets    targets
	arrivals   arrivals
	// firstListing is when a policy was first shown a listing, in milliseconds since 1970.
	firstListing atomic.Int64
	// nodeID is from the driver's latest answer to a NodeGetInfo that a policy was asked about.
	nodeID atomic.Pointer[string]
	// chain is that of the current setup.
	chain atomic.Pointer[chain.Chain]
	// stopped ends all work that no caller's context bounds.
	stopped context.Context //nolint:containedctx // the Core's own lifetime
	stop    context.CancelFunc

	mu      sync.Mutex
	setup   *usedSetup
	running int
	idle    []chan struct{}
}

// usedSetup counts the operations that use a setup, and the Core itself while
// the setup is current.
type usedSetup struct {
	Setup
	users   int
	retired chan struct{}
}

// New returns a Core with no policies.
func New(config Config) *Core {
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
	c := &Core{Config: config, hashKey: []byte(rand.Text()), suspicions: config.Book.Suspicions()}
	c.stopped, c.stop = context.WithCancel(context.Background()) //nolint:gosec // Drain calls stop
	c.setup = &usedSetup{Setup: Setup{Chain: chain.New(nil, nil)}, users: 1, retired: make(chan struct{})}
	c.chain.Store(c.setup.Chain)
	c.nodeID.Store(new(""))
	return c
}

// Use gives this setup to new operations, and frees those that the old one held.
// The channel closes once none uses the
// one before, whose modules may then be closed.
func (c *Core) Use(s Setup) (retired <-chan struct{}) {
	defer c.Reconsider()
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.setup
	c.setup = &usedSetup{Setup: s, users: 1, retired: make(chan struct{})}
	c.chain.Store(s.Chain)
	c.stages.forgetSecretsUnless(s.Chain.KeepsStageSecrets())
	old.release()
	return old.retired
}

func (s *usedSetup) release() {
	if s.users--; s.users == 0 {
		close(s.retired)
	}
}

func (c *Core) enter() *usedSetup {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running++
	c.setup.users++
	return c.setup
}

func (c *Core) leave(s *usedSetup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.release()
	if c.running--; c.running == 0 {
		for _, waiter := range c.idle {
			close(waiter)
		}
		c.idle = nil
	}
}

// Drain waits until no operation runs. When ctx ends first, it cancels those
// that have outlived their callers, and waits on.
func (c *Core) Drain(ctx context.Context) {
	idle := make(chan struct{})
	c.mu.Lock()
	if c.running == 0 {
		close(idle)
	} else {
		c.idle = append(c.idle, idle)
	}
	c.mu.Unlock()
	defer context.AfterFunc(ctx, c.stop)()
	<-idle
}

// QueueDepth is the number of operations that wait for a turn or in a queue.
func (c *Core) QueueDepth() int { return c.turns.Waiting() + c.queues.Waiting() }

// Records returns the records whose volume ID, pod UID or path is the query.
func (c *Core) Records(query string) []evidence.ExplainedRecord {
	setup := c.enter()
	defer c.leave(setup)
	return c.evidence(setup.Setup).Explain(query)
}

func (c *Core) evidence(s Setup) evidence.Source {
	return evidence.Source{Book: c.Book, Instances: c.Instances, Mounts: c.Mounts, SeesMounts: s.SeesMounts, VolumeAttachments: c.VolumeAttachments}
}

// detach returns a context with ctx's values that ends only with the Core or
// by its own cancel.
func (c *Core) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(c.stopped, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// serve runs a decoded call as an operation.
func (c *Core) serve(ctx context.Context, setup Setup, decoded *call.Call) wire.Result {
	result := c.newOperation(setup, decoded).serve(ctx)
	c.notePromise(ctx, setup, decoded.Method, result)
	return result
}
