// Package instance finds a driver's instances, follows each from its first
// answer until it is gone, and sends every call to the right one.
package instance

import (
	"cmp"
	"context"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/transport/socket"
	"github.com/csiward/csiward/broker/internal/view"
	"github.com/csiward/csiward/internal/lru"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	defaultWaitForDriver = 30 * time.Second
	defaultGrace         = 3 * time.Second
	remindEvery          = 30 * time.Second

	// This many lost calls, list tokens and gone instances are remembered.
	keptLostCalls = 1 << 15
	keptTokens    = 1 << 12
	keptGone      = 1 << 12
	shownGone     = 8
)

// Config describes one driver.
type Config struct {
	// Name, if set, is the only driver name that is accepted. Once an instance
	// has answered, its name holds until the Set is closed.
	Name string
	// Addresses are socket paths or globs.
	Addresses []string
	// Own are the broker's own sockets, which are never instances.
	Own []string
	// Adopted has the Set leave an instance once another has taken its path, as kubelet would.
	Adopted bool
	// ForKubelet has the Set ask nothing of a controller's service until a caller has.
	ForKubelet bool
	// Zero means 30 seconds and 3 seconds.
	WaitForDriver, Grace time.Duration
	// OnCapabilitiesChange is called, on a goroutine of its own, once the
	// capability calls give another answer than before.
	OnCapabilitiesChange func()
	// OnDisconnect is called when the connection to an instance has ended. It must not block.
	OnDisconnect func()
	// SkippedCalls names the capability calls that the driver did not survive, as
	// OnSkippedCalls last gave them. Only Start reads it.
	SkippedCalls   []string
	OnSkippedCalls func(methods []string)
	Log            *slog.Logger

	// tick is the unit in which the time without an answer is counted.
	tick time.Duration
}

func (c Config) withDefaults() Config {
	c.Addresses, c.Own = slices.Clone(c.Addresses), slices.Clone(c.Own)
	c.WaitForDriver = cmp.Or(c.WaitForDriver, defaultWaitForDriver)
	c.Grace = cmp.Or(c.Grace, defaultGrace)
	c.tick = cmp.Or(c.tick, defaultTick)
	return c
}

// Set is the instances of one driver.
type Set struct {
	log     *slog.Logger
	ctx     context.Context //nolint:containedctx // the Set's own lifetime; ends on Close
	cancel  context.CancelFunc
	workers sync.WaitGroup
	finder  *finder
	// notifying keeps the calls of OnSkippedCalls in order. It is taken before mu.
	notifying sync.Mutex

	// mu guards what follows, and the instances. gRPC calls back into the Set
	// when it closes a connection, so nothing calls gRPC while holding it.
	mu      sync.Mutex
	config  Config
	changed chan struct{} // closed at the next change; nil while nobody waits
	// instances are those not yet forgotten, oldest first.
	instances []*instance
	serving   *instance
	// servedUntil is when serving last became nil.
	servedUntil time.Time
	bypassed    bool
	// impatient is set once calls no longer wait for a driver that is away.
	impatient bool
	// known describes the serving instance, or the last one.
	known        *description
	announced    map[*method.Method][]string
	skippedCalls []string
	affinities   map[digest]*affinity
	lostCalls    lru.Map[digest, lostCall]
	losses       uint64
	tokens       lru.Map[digest, socket.Identity]
	forgotten    lru.Map[socket.Identity, struct{}]
	replaced     lru.Map[wire.InstanceID, struct{}]
	lostReads    lru.Map[wire.InstanceID, time.Time]
	lastGone     []view.Instance
}

var _ wire.Instances = (*Set)(nil)

// Start looks for instances, now and until Close.
func Start(config Config) *Set {
	s := &Set{
		log: cmp.Or(config.Log, slog.Default()), config: config.withDefaults(), skippedCalls: slices.Clone(config.SkippedCalls),
		announced: map[*method.Method][]string{}, affinities: map[digest]*affinity{},
	}
	s.lostCalls.MaxEntries, s.tokens.MaxEntries, s.forgotten.MaxEntries = keptLostCalls, keptTokens, keptGone
	s.replaced.MaxEntries, s.lostReads.MaxEntries = keptGone, keptGone
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.finder = newFinder(s.log)
	s.scan()
	s.workers.Go(func() { s.finder.run(s.ctx, s.scan) })
	return s
}

// Reconfigure applies everything but Log, and keeps connections and running
// calls. An instance that no address names any more gets only the volumes and
// listings that are tied to it.
func (s *Set) Reconfigure(config Config) {
	s.update(func() {
		if s.known != nil && config.Name != "" && config.Name != s.known.driver.GetName() {
			s.log.Error("the configured name is not the running driver's; it takes effect only after a restart",
				"configured", config.Name, "running", s.known.driver.GetName())
		}
		s.config = config.withDefaults()
	})
	s.scan()
}

// Close ends all connections, and with them any running call.
func (s *Set) Close() {
	s.update(s.cancel)
	s.workers.Wait()
}

// Driver implements wire.Instances. It is nil until an instance has answered.
func (s *Set) Driver() *policy.Driver {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known == nil {
		return nil
	}
	return s.known.driver
}

// Connected reports whether an instance can take a call now.
func (s *Set) Connected() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest() != nil
}

// Unavailable says why no instance can take a call now, or nothing if one can. Since is when one last could, or zero if none ever has.
func (s *Set) Unavailable() (why string, since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest() == nil {
		why = s.whyUnavailable()
	}
	if s.serving != nil {
		return why, time.Now()
	}
	return why, s.servedUntil
}

// SocketMode returns the permission bits of the serving instance's socket, or
// zero. A front with these admits the callers that the driver admits.
func (s *Set) SocketMode() fs.FileMode {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.serving == nil {
		return 0
	}
	if now, err := socket.Stat(s.serving.file.Path); err == nil {
		return now.Mode // drivers set it after they listen
	}
	return s.serving.file.Mode
}

// FirstBorn returns when the socket of the oldest connected instance was made, or the zero time.
func (s *Set) FirstBorn() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, in := range s.instances {
		if in.ready() {
			return time.Unix(0, in.file.Born)
		}
	}
	return time.Time{}
}

// AwaitFirst returns once an instance has answered, and those found with it
// have had a moment to, so that the first call already goes to the newest.
func (s *Set) AwaitFirst(ctx context.Context) error {
	answered := func() bool { return s.known != nil && !slices.ContainsFunc(s.instances, (*instance).expected) }
	for patience := 100 * time.Millisecond; ; patience = remindEvery {
		if s.await(ctx, time.Now().Add(patience), answered) {
			return nil
		}
		if err := cmp.Or(ctx.Err(), s.ctx.Err()); err != nil {
			return err
		}
		s.mu.Lock()
		s.log.Info("waiting for the driver", "reason", s.whyUnavailable())
		s.mu.Unlock()
	}
}

// AwaitCurrentGone returns when the instances known now are gone, or ctx ends.
// It does not wait for refused ones.
func (s *Set) AwaitCurrentGone(ctx context.Context) {
	s.mu.Lock()
	current := slices.Clone(s.instances)
	s.mu.Unlock()
	s.await(ctx, time.Time{}, func() bool {
		return !slices.ContainsFunc(current, func(in *instance) bool { return in.listed && !in.refused && !in.gone })
	})
}

// CloseWhenAllGone ends the waits of all calls, and the search for instances,
// once no instance is left that could take a call. It returns then, or when ctx
// or the Set ends.
func (s *Set) CloseWhenAllGone(ctx context.Context) {
	s.await(ctx, time.Time{}, func() bool {
		allGone := !slices.ContainsFunc(s.instances, func(in *instance) bool { return !in.refused && !in.gone })
		if allGone {
			s.cancel()
		}
		return allGone
	})
}

// StopWaiting fails the calls that wait for an instance, now and later, unless one is about to be ready.
func (s *Set) StopWaiting() { s.update(func() { s.impatient = true }) }

// givesUp needs s.mu.
func (s *Set) givesUp() bool {
	return s.impatient && !slices.ContainsFunc(s.instances, (*instance).starting)
}

// Gone implements wire.Instances.
func (s *Set) Gone(id wire.InstanceID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findOrFollow(id) == nil
}

// AwaitConnectedOrGone implements wire.Instances.
func (s *Set) AwaitConnectedOrGone(ctx context.Context, id wire.InstanceID) {
	s.mu.Lock()
	in, limit := s.findOrFollow(id), time.Now().Add(s.config.Grace+time.Second)
	s.mu.Unlock()
	if in != nil {
		s.await(ctx, limit, func() bool { return in.gone || in.keepsNoVolume() || in.ready() })
	}
}

// findOrFollow returns the instance, or nil if it is gone. One from an earlier run
// is followed from now on like any other, so its grace starts now. It needs s.mu.
func (s *Set) findOrFollow(id wire.InstanceID) *instance {
	file, ok := parseID(id)
	if !ok {
		return nil
	}
	if _, gone := s.forgotten.Get(file.Identity); !gone && s.find(file.Identity) == nil {
		s.add(file)
	}
	return s.alive(file.Identity)
}

// alive returns a known instance that is not gone, or nil. It needs s.mu.
func (s *Set) alive(identity socket.Identity) *instance {
	if in := s.find(identity); in != nil && !in.gone {
		return in
	}
	return nil
}

func (s *Set) find(identity socket.Identity) *instance {
	for _, in := range s.instances {
		if in.file.Identity == identity {
			return in
		}
	}
	return nil
}

// newest returns the instance that takes new work, or nil. It needs s.mu.
func (s *Set) newest() *instance {
	for _, in := range slices.Backward(s.instances) {
		if in.listed && in.ready() {
			return in
		}
	}
	return nil
}

// update makes a change under s.mu, chooses the serving instance again and wakes waiters.
func (s *Set) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.chooseServing()
	s.probeOlder()
	s.wake()
}

func (s *Set) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// await runs done under s.mu, now and after each change, until it is true. It
// gives up at limit, unless that is zero, and when ctx or the Set ends.
func (s *Set) await(ctx context.Context, limit time.Time, done func() bool) bool {
	var expired <-chan time.Time
	for {
		changed := s.nextChangeUnless(done)
		if changed == nil {
			return true
		}
		if expired == nil && !limit.IsZero() {
			expired = time.After(time.Until(limit))
		}
		select {
		case <-changed:
		case <-expired:
			return false
		case <-ctx.Done():
			return false
		case <-s.ctx.Done():
			return false
		}
	}
}

// nextChangeUnless returns nil if done, and otherwise the signal of the next change.
func (s *Set) nextChangeUnless(done func() bool) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if done() {
		return nil
	}
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}
