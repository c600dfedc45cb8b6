package serve

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/broker/internal/adopt/redirect"
	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/deaths"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/core/tape"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/kube"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/node/disks"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/ops/telemetry"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/broker/internal/state/notes"
	"github.com/csiward/csiward/broker/internal/transport/front"
	"github.com/csiward/csiward/broker/internal/transport/instance"
	"github.com/csiward/csiward/broker/internal/transport/register"
	"github.com/csiward/csiward/broker/internal/watch"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// setup is what one config says of one driver.
type setup struct {
	*modules.Driver
	bypassAll bool
	// badConfig is set while the driver may be served without the orders of a bad file.
	badConfig bool
	own       []string
}

// driver is one front socket and all that is behind it. It shares no lock and
// no goroutine with another driver.
type driver struct {
	broker    *broker
	listen    string
	log       *slog.Logger
	instances *instance.Set
	// route is nil unless the driver is adopted.
	route   *redirect.Route
	history history.Recorder
	// pastBroker is how many mounts findPastBroker last found.
	pastBroker atomic.Int64

	// serving ends when the driver must take no more calls, and finishing when
	// its running calls must be cancelled. done is closed once it has freed everything.
	serving, finishing  context.Context //nolint:containedctx // they are the driver's life, not a call's
	retire, cancelCalls context.CancelFunc
	done                chan struct{}
	// releases counts the earlier setups that calls may still be using, and the registrations that are closing.
	releases sync.WaitGroup

	mu sync.Mutex
	driverState
}

// driverState is what a driver's mu guards.
type driverState struct {
	setup setup
	// These are set once an instance has answered.
	name, key string
	observer  *telemetry.Observer
	cluster   *kube.Cluster
	core      *operation.Core
	sight     *sight
	watcher   *watch.Watcher
	// releaseSeries drops the metrics of this setup's policies.
	releaseSeries func()
	front         *front.Front
	frontProblem  string
	opened        opening
	registration  *register.Registration
	registeredAs  *config.Register
}

func (b *broker) startDriver(s setup, route *redirect.Route) *driver {
	d := &driver{broker: b, listen: s.Listen, route: route, log: b.Log.With("listen", s.Listen), driverState: driverState{setup: s}, done: make(chan struct{})}
	d.serving, d.retire = context.WithCancel(context.Background())
	d.finishing, d.cancelCalls = context.WithCancel(context.Background())
	d.instances = instance.Start(d.instanceConfig(s))
	b.mu.Lock()
	b.drivers = append(b.drivers, d)
	b.mu.Unlock()
	b.background.Go(func() {
		d.run()
		b.mu.Lock()
		defer b.mu.Unlock()
		b.drivers = slices.DeleteFunc(b.drivers, func(other *driver) bool { return other == d })
	})
	return d
}

func (d *driver) instanceConfig(s setup) instance.Config {
	return instance.Config{
		Name: s.Name, Addresses: s.Instances, Own: s.own, WaitForDriver: s.WaitForDriver,
		Adopted: s.Adopted, ForKubelet: s.Adopted || s.Register != nil,
		OnCapabilitiesChange: d.closeConnections, OnDisconnect: d.broker.mounts.EndRests, Log: d.log,
		SkippedCalls: d.broker.skippedCalls.Of(d.listen), OnSkippedCalls: d.saveSkippedCalls,
	}
}

func (d *driver) saveSkippedCalls(methods []string) {
	d.broker.skippedCalls.Set(d.listen, methods)
	d.broker.keeper.Save()
}

func (d *driver) run() {
	defer close(d.done)
	defer d.finish()
	d.mu.Lock()
	d.bypassInstances()
	d.mu.Unlock()
	if d.instances.AwaitFirst(d.serving) != nil {
		return
	}
	name := d.instances.Driver().GetName()
	running, _ := d.broker.snapshot()
	key := d.broker.books.Key(name, d.listen, ownSockets(running.Config))
	d.broker.keeper.Save()
	d.mu.Lock()
	d.name, d.key = name, key
	d.bypassInstances()
	d.mu.Unlock()
	if !d.awaitPredecessors(key) {
		return
	}
	d.startCore(key)
	d.openFront()
	d.broker.background.Go(d.keepScanning)
	d.watcher.Run(d.serving)
}

// awaitPredecessors waits for any driver that has left the config and still has
// this one's records or socket: two cores would not keep each other's order.
func (d *driver) awaitPredecessors(key string) bool {
	for _, other := range d.broker.allDrivers() {
		if other == d || !other.retired() || other.listen != d.listen && other.snapshot().key != key {
			continue
		}
		other.cancelCallsAfter(d.broker.ShutdownTimeout)
		select {
		case <-other.done:
		case <-d.serving.Done():
		}
	}
	return !d.retired()
}

func (d *driver) startCore(key string) {
	b := d.broker
	d.mu.Lock()
	defer d.mu.Unlock()
	book := b.journal.Book(key)
	log := b.Log.With("driver", key)
	d.observer = b.metrics.Observer(key, log)
	d.cluster = b.kube.For(d.name, log)
	d.history.Streaks = d.observer
	d.sight = &sight{Table: b.mounts, log: log}
	d.core = operation.New(operation.Config{
		Disks:  &disks.Source{Table: b.mounts, Book: book, StateDir: b.dir.Path()},
		Deaths: deaths.New(d.instances, d.instances, time.Now),
		Route:  d.stretches(), Instances: d.instances, Book: book, Mounts: d.sight, Cluster: d.cluster, VolumeAttachments: d.cluster,
		Notes: d.openNotes(book), Tape: &tape.Tape{}, Observer: trace.Observers{&d.history, d.observer, d.cluster},
	})
	d.watcher = watch.New(watch.Config{
		Core: d.core, Kubelet: b.mounts, Observer: d.core.Observer, Cluster: d.cluster, Notes: d.core.Notes, NodeName: b.NodeName,
	})
	d.install()
}

// use replaces the setup. Calls that are running keep the one they began with.
func (d *driver) use(s setup) {
	d.instances.Reconfigure(d.instanceConfig(s))
	if old := d.swap(s); old != nil {
		old.Withdraw() // not under mu, which status and bypass need
		d.releases.Go(old.Close)
	}
}

// swap returns the registration that the new setup has ended, if any.
func (d *driver) swap(s setup) *register.Registration {
	d.mu.Lock()
	defer d.mu.Unlock()
	previous, releaseSeries := d.setup, d.releaseSeries
	d.setup = s
	d.bypassInstances()
	if d.core == nil {
		d.releases.Go(previous.Release)
		return nil
	}
	retired := d.install()
	d.releases.Go(func() {
		<-retired
		previous.Release()
		releaseSeries()
	})
	return d.register()
}

// install hands the setup to the core. The caller holds mu.
func (d *driver) install() (retired <-chan struct{}) {
	d.resolve()
	s, policies := d.setup, d.chain()
	options := s.Kubernetes
	options.Volumes = options.Volumes || policies.Reads(policy.Fact_PERSISTENT_VOLUME)
	if d.cluster.Use(options, s.SeesMounts && (options.Pods || options.Events || policies.MayEvict())); !policies.ListsAttachments() {
		d.cluster.EndListings()
	}
	names := policyNames(modules.Loaded{s.Driver})
	if s.badConfig {
		names = append(names, modules.BadConfig)
	}
	d.releaseSeries = d.observer.KeepSeries(names)
	defer d.watcher.Reconsider()
	return d.core.Use(operation.Setup{Chain: policies, SeesMounts: s.SeesMounts, Sticky: s.Sticky})
}

// chain links the setup's policies to the bypasses. The caller holds mu.
func (d *driver) chain() *chain.Chain {
	s, driver, switches := d.setup, d.name, d.broker.switches
	policies := s.Chain()
	if s.badConfig {
		policies = append(policies, modules.ForBadConfig())
	}
	for i, p := range policies {
		policies[i].NoCreates = !slices.Contains(d.instances.Driver().GetControllerCapabilities(), "CREATE_DELETE_VOLUME")
		policies[i].OutlastsBypass = func(m *method.Method, volume string) bool {
			return !switches.LiftsOrder(driver, p.Name, volume, m.Delete) && (m.Delete || !s.bypassAll)
		}
	}
	return chain.New(policies, func(name, volume string) bool { return s.bypassAll || switches.Covers(driver, name, volume) })
}

// openFront does not give up: the socket may belong to a broker that is about
// to leave, or its folder may be about to appear.
func (d *driver) openFront() {
	c := front.Config{
		Path: d.listen, Mode: d.instances.SocketMode(), Log: d.log,
		Unary: d.core.Unary, Stream: d.observer.Streams(d.instances.Stream),
	}
	for !d.tryFront(c) {
		if wait.Sleep(d.serving, time.Second/4) != nil {
			return
		}
	}
}

func (d *driver) tryFront(c front.Config) bool {
	// The lock makes a status that follows the first call show the front open.
	d.mu.Lock()
	defer d.mu.Unlock()
	d.broker.journal.Serving()
	f, err := front.Open(c)
	if err != nil {
		if err.Error() != d.frontProblem {
			d.log.Error("the front cannot open; trying again", "error", err)
		}
		d.frontProblem = err.Error()
		return false
	}
	d.front, d.frontProblem = f, ""
	d.opened = openedAt(time.Now(), d.broker.started, d.instances.FirstBorn())
	d.opened.withDriver = d.opened.withDriver && d.route == nil // an adopted driver is registered already
	d.log.Info("front open", "driver", d.name)
	d.register()
	return true
}

// register makes the registration agree with the setup, and returns the one that must
// be closed for that. The caller holds mu.
func (d *driver) register() (old *register.Registration) {
	want, have := d.setup.Register, d.registeredAs
	if d.front == nil || want != nil && have != nil && *want == *have {
		return nil
	}
	old = d.registration
	if d.registration, d.registeredAs = nil, want; want != nil {
		d.registration = register.Start(register.Config{Dir: want.Dir, Path: want.Path, DriverName: d.name, Log: d.log, After: old})
	}
	return old
}

func (d *driver) closeConnections() {
	if f := d.snapshot().front; f != nil {
		f.CloseConnections()
	}
}

// finish lets the running calls end and frees everything. A retired driver
// gets no new setup, so its fields can be read without mu.
func (d *driver) finish() {
	defer d.cancelCalls()
	if d.front != nil {
		d.front.Shutdown(d.finishing)
	}
	if d.registration != nil {
		d.registration.Close()
	}
	if d.core != nil {
		d.core.Drain(d.finishing)
	}
	d.instances.Close()
	d.releases.Wait()
	d.setup.Release()
	if d.core != nil {
		d.releaseSeries()
		d.observer.Close()
		d.cluster.Close()
	}
}

// cancelCallsAfter bounds the time that a retired driver's calls have left.
func (d *driver) cancelCallsAfter(timeout time.Duration) {
	d.broker.background.Go(func() {
		if wait.Sleep(d.finishing, timeout) == nil {
			d.log.Warn("calls are still running and are cut off; their callers will repeat them", "calls", len(d.history.Running()), "after", timeout)
			d.cancelCalls()
		}
	})
}

func (d *driver) retired() bool { return d.serving.Err() != nil }

// snapshot returns the state as it is now, for work that must not keep mu locked.
func (d *driver) snapshot() driverState {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.driverState
}

func (d *driver) config() config.Driver { return d.snapshot().setup.Driver.Driver }

func (d *driver) knownName() string { return d.instances.Driver().GetName() }

// renamedBy reports whether c is about another driver than the one that answered.
func (d *driver) renamedBy(c config.Driver) bool {
	name := d.knownName()
	return name != "" && c.Name != "" && c.Name != name
}

// resolve adds the profile's policies to the setup, now that the driver's name is known. They
// are built-ins, which load at once. The caller holds mu.
func (d *driver) resolve() {
	d.setup.Driver = d.setup.Resolve(context.Background(), d.name, d.broker.NodeName)
	r := d.setup.Resolved
	if entry := d.setup.Profile; entry != nil {
		d.log.Info("profile in force", "profile", r.Profile.Name, "mode", entry.Entry.ModeOn(d.broker.NodeName), "policies", strings.Join(r.Brought, ","))
		if entry.Entry.EnforceOn != nil && d.broker.NodeName == "" {
			d.log.Warn("NODE_NAME is not set, so enforceOn leaves the profile observing")
		}
	}
	for _, left := range r.LeftOut {
		d.log.Info("a policy of the profile is left out", "policy", left.Policy, "why", left.Text())
	}
	for _, heir := range r.Heirs {
		d.log.Info("a policy inherits", "what", heir)
	}
	for _, harm := range r.Harms {
		d.log.Warn("a setting harms this driver", "warning", harm.String())
	}
}

// openNotes returns the notes of the driver's policies. The caller holds mu.
func (d *driver) openNotes(book *journal.Book) *notes.Store {
	store := notes.Open(book, time.Now)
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
