// Package operation runs each call to a driver: it takes the call's turn, asks
// the policies, carries out what the guards allow, and keeps the journal.
package operation

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/call"
	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/mounts"
	"github.com/csiward/csiward/broker/internal/queue"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/broker/internal/turn"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// Mounts is the mount table; see [mounts.Table].
type Mounts interface {
	Look(path string) mounts.Place
	BoundElsewhere(p mounts.Place) bool
	Probe(ctx context.Context, p mounts.Place) policy.Health
	LetGo(path string)
	Refresh()
}

// Config is what a Core works with for all its life.
type Config struct {
	Instances wire.Instances
	Book      *journal.Book
	Mounts    Mounts
	Observer  trace.Observer
	// These two are optional.
	Cluster           Cluster
	VolumeAttachments VolumeAttachments
	// Sleep, if set, takes the place of real time in a back-off.
	Sleep func(ctx context.Context, d time.Duration) error
}

// Cluster is what the broker has read from Kubernetes. It answers from memory.
type Cluster interface {
	// PersistentVolume returns nil for a volume that it does not know.
	PersistentVolume(volumeID string) *policy.PersistentVolume
}

// VolumeAttachments is the cluster's own record of attachments. It answers from memory.
type VolumeAttachments interface {
	// Attachments returns the volume's, or with "" all, if they are known. An
	// entry without a volume ID may be of any volume.
	Attachments(volumeID string) (entries []*policy.Attachment, known bool)
	// FormerNode returns the fact for a detach, or nil. With node IDs it says
	// since when their attachment is known to be being deleted.
	FormerNode(volumeID, nodeID string) (former *policy.FormerNode, deletingSince time.Time)
}

// Setup is what a reload can change. An operation keeps the one it began with.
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
	undos   turn.Turns
	queues  queue.Queues
	flights flights
	budget  budget
	stages  heldStages
	sweeps  sweeps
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
		config.Sleep = sleep
	}
	c := &Core{Config: config, hashKey: []byte(rand.Text())}
	c.stopped, c.stop = context.WithCancel(context.Background()) //nolint:gosec // Drain calls stop
	c.setup = &usedSetup{Setup: Setup{Chain: chain.New(nil, nil)}, users: 1, retired: make(chan struct{})}
	return c
}

// Use gives new operations this setup. The channel closes once none uses the
// one before, whose modules may then be closed.
func (c *Core) Use(s Setup) (retired <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.setup
	c.setup = &usedSetup{Setup: s, users: 1, retired: make(chan struct{})}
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

// Unary runs one call. It returns when the operation ends, which for an undo or
// under a schedule can be well after ctx has.
func (c *Core) Unary(ctx context.Context, m *method.Method, body []byte) wire.Result {
	setup := c.enter()
	defer c.leave(setup)
	if m.Kind != policy.Kind_IDENTITY {
		c.budget.count()
	}
	if setup.decodes(m) {
		if decoded := call.Decode(m, body); decoded != nil {
			return c.newOperation(setup.Setup, decoded).serve(ctx)
		}
	}
	return c.forward(ctx, m, body)
}

// decodes reports whether anything depends on what a request of m says.
func (s Setup) decodes(m *method.Method) bool {
	return m.Changes() || s.Chain.Asks(m) || m.Has("volume_id") && (s.Sticky || !m.Node)
}

// forward carries a call as bytes, untracked.
func (c *Core) forward(ctx context.Context, m *method.Method, body []byte) wire.Result {
	traced := c.Observer.Begin(trace.Call{Method: m.Name})
	traced.Enter(trace.AtDriver)
	var result wire.Result
	if m.Changes() {
		result = c.send(ctx, rpc{method: m, body: body, route: func() wire.Route { return wire.Route{} }})
	} else {
		result = c.Instances.Forward(ctx, m, body, "")
	}
	message := ""
	if !result.OK() {
		message = clip(call.SecretsOf(m, body).Scrub(result.Status.Message()))
	}
	traced.End(result.Code(), message)
	return result
}

// bounded returns a context with ctx's values that ends only with the Core or
// by its own cancel.
func (c *Core) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(c.stopped, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
