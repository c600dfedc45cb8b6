// Package serve is the broker's own life: taking stateDir, starting, following
// the config, and stopping.
package serve

import (
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/admin"
	"github.com/csiward/csiward/broker/internal/bypass"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/load"
	"github.com/csiward/csiward/broker/internal/mounts"
	"github.com/csiward/csiward/broker/internal/report"
	"github.com/csiward/csiward/broker/internal/source"
	"github.com/csiward/csiward/broker/internal/state"
	"github.com/csiward/csiward/broker/internal/telemetry"
	"github.com/csiward/csiward/broker/internal/watch"
)

// Options are all that the broker is told from outside. None has a default.
type Options struct {
	Inputs      source.Inputs
	MetricsPath string
	NodeName    string
	Version     string
	Linger      bool
	SetThreads  bool
	// ShutdownTimeout is how long running calls get to finish.
	ShutdownTimeout time.Duration
	Reload          <-chan os.Signal
	Log             *slog.Logger
}

type broker struct {
	Options
	started time.Time
	metrics *telemetry.Metrics
	// background has every goroutine that must end before the journal closes.
	background sync.WaitGroup

	// These are set before the phase leaves Starting for Serving.
	dir      state.Dir
	locked   bool
	switches *bypass.Switches
	books    *state.Books
	spared   *state.Spared
	mounts   *mounts.Table
	pool     *load.Pool

	// These belong to the goroutine of Run.
	endpoint telemetry.Endpoint
	admin    *admin.Server
	follower follower
	threads  threads
	// journalErr says why the journal is in memory although stateDir is locked.
	journalErr error

	mu      sync.Mutex
	phase   report.Phase
	journal *journal.Journal
	running configuration
	// rejected says why the file is not what runs.
	rejected error
	// unwritable says why stateDir cannot be written.
	unwritable error
	// drivers includes those that have left the config and still finish calls.
	drivers []*driver
}

// configuration is a source with its policies loaded.
type configuration struct {
	source.Source
	loaded load.Loaded
	since  time.Time
}

// Run serves until ctx ends, and returns an error only if it cannot start.
func Run(ctx context.Context, o Options) error {
	if err := telemetry.CheckMetricsPath(o.MetricsPath); err != nil {
		return err
	}
	b := &broker{Options: o, started: time.Now(), phase: report.Starting}
	b.metrics = telemetry.New(b.Status)
	b.endpoint = telemetry.Endpoint{Handler: b.metrics.Handler(o.MetricsPath), Log: o.Log}

	address, err := b.prepare()
	if err != nil {
		return err
	}
	b.Log.Info("starting", "version", o.Version, "stateDir", b.dir.Path())
	b.endpoint.Listen(address)
	defer b.endpoint.Listen("")
	if lock := b.lock(ctx); lock != nil {
		defer lock.Close() //nolint:errcheck // nothing was written to it
	}
	if ctx.Err() != nil {
		return nil
	}

	defer b.stop()
	if err := b.openState(); err != nil {
		return err
	}
	first, rejected, err := b.first(ctx)
	if err != nil || ctx.Err() != nil {
		first.loaded.Release()
		return err
	}
	b.refreshBypass()
	b.apply(first, rejected)
	b.enter(report.Serving)
	b.follow(b.lingering(ctx))
	return nil
}

// prepare learns what a broker needs even to wait: its stateDir and its HTTP
// address. It fails early if there will be nothing to serve.
func (b *broker) prepare() (httpEndpoint string, err error) {
	s, err := b.Inputs.Read()
	b.dir = b.Inputs.StateDir(s)
	b.switches = bypass.New(b.dir)
	if err != nil {
		if s, err = b.Inputs.Fallback(b.dir, s, err); err != nil {
			return "", err
		}
	}
	return s.Config.HTTPEndpoint, nil
}

// lock waits until no other broker has stateDir. If there can be no lock, the
// broker serves without one and writes nothing there.
func (b *broker) lock(ctx context.Context) io.Closer {
	lock, err := b.dir.Lock(ctx, func() {
		b.enter(report.Waiting)
		b.Log.Info("another broker holds the state directory; waiting to take over", "stateDir", b.dir.Path())
	})
	if ctx.Err() != nil {
		return lock
	}
	b.enter(report.Starting)
	if b.locked = err == nil; !b.locked {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.dir = b.dir.ReadOnly(err)
	}
	return lock
}

func (b *broker) openState() (err error) {
	cacheDir := ""
	if b.locked {
		cacheDir = b.dir.Path("compiled")
	}
	b.pool, b.books, b.spared = load.NewPool(cacheDir, b.Log), b.dir.Books(), b.dir.Spared()
	if b.mounts, err = mounts.Open(b.Log); err != nil {
		return err
	}
	j := b.openJournal()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.journal = j
	return nil
}

// openJournal falls back on one in memory: a broker that knows less only undoes less.
func (b *broker) openJournal() *journal.Journal {
	if b.locked {
		j, err := journal.Open(b.dir.Path("journal.db"), b.Log)
		if err == nil {
			return j
		}
		b.Log.Error("the journal is kept in memory only", "error", err)
		b.journalErr = err
	}
	return journal.New(journal.Discard{}, nil, rand.Text(), b.Log)
}

// lingering returns a context that ends when it is time to stop.
func (b *broker) lingering(ctx context.Context) context.Context {
	if !b.Linger {
		return ctx
	}
	lingering, done := context.WithCancel(context.WithoutCancel(ctx))
	b.background.Go(func() {
		defer done()
		<-ctx.Done()
		b.enter(report.Lingering)
		b.Log.Info("told to stop; serving until the present instances have gone")
		var waits sync.WaitGroup
		for _, d := range b.configured() {
			waits.Go(func() { d.instances.AwaitCurrentGone(d.serving) })
		}
		waits.Wait()
	})
	return lingering
}

// follow keeps up with the config and the bypass file until ctx ends. The
// latter has its own goroutine, so that a slow load never holds up a bypass.
func (b *broker) follow(ctx context.Context) {
	b.background.Go(func() {
		for pause(ctx, watch.Interval) {
			b.refreshBypass()
		}
	})
	tick := time.NewTicker(watch.Interval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.Reload:
			b.reload(ctx, asked)
		case <-tick.C:
			b.poll(ctx)
		}
	}
}

func (b *broker) stop() {
	b.enter(report.Stopping)
	for _, d := range b.allDrivers() {
		d.retire()
		d.cutAfter(b.ShutdownTimeout)
		// A driver that stopped with its pod comes back only once this broker has gone.
		b.background.Go(func() { d.instances.CloseWhenDeserted(d.finishing) })
	}
	b.background.Wait()
	if b.admin != nil {
		b.admin.Close()
	}
	if b.mounts != nil {
		b.mounts.Close()
	}
	if b.journal != nil {
		if err := b.journal.Close(); err != nil {
			b.Log.Warn("the journal did not close cleanly; the next start treats this as a crash", "error", err)
		}
	}
	b.Log.Info("stopped")
}

func (b *broker) enter(phase report.Phase) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.phase = phase
}

// pause waits, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
