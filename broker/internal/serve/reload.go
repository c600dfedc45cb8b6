package serve

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/load"
	"github.com/csiward/csiward/broker/internal/report"
	"github.com/csiward/csiward/broker/internal/source"
	"github.com/csiward/csiward/broker/internal/watch"
)

const (
	firstRetry = time.Second
	maxRetry   = time.Minute
	// shortenedWait is given to a writer that may be about to add the rest.
	shortenedWait = 2 * time.Second
)

// follower is what the broker remembers between looks at its files.
type follower struct {
	files watch.Files
	// unfinished is the file that was last said to be open for writing.
	unfinished string
	// loadFailed is set if the file was rejected for a module that did not load.
	loadFailed bool
	// unsaved is set while the running file is on trial.
	unsaved bool
	retryAt time.Time
	backoff time.Duration
}

// trigger is why the file is read again.
type trigger int

const (
	changed trigger = iota
	asked
	retried
)

func (b *broker) poll(ctx context.Context) {
	f := &b.follower
	if f.files.Changed() {
		if path := f.files.Unfinished(); path == "" {
			b.reload(ctx, changed)
		} else if path != f.unfinished {
			f.unfinished = path
			b.Log.Warn("a changed file is still open for writing; reloading once it is closed, or on SIGHUP", "file", path)
		}
		return
	}
	b.judgeNames(ctx)
	if time.Now().After(f.retryAt) {
		b.retry(ctx)
		f.backoff = min(max(2*f.backoff, firstRetry), maxRetry)
		f.retryAt = time.Now().Add(f.backoff)
	}
}

// retry tries again whatever failed for a reason that may have passed.
func (b *broker) retry(ctx context.Context) {
	if b.follower.loadFailed {
		b.reload(ctx, retried)
	}
	running, rejected, unwritable := b.snapshot()
	if broken := running.loaded.Broken(); broken > 0 {
		if running.loaded = running.loaded.Mend(ctx); running.loaded.Broken() < broken {
			b.apply(running, rejected)
			return
		}
		running.loaded.Release()
	}
	if unwritable != nil {
		b.persist(running)
	}
}

// read reads the file, and from then on watches it and the modules it names.
func (b *broker) read() (source.Source, error) {
	f := &b.follower
	f.files, f.unfinished, f.loadFailed = watch.Files{}, "", false
	if b.Inputs.File != "" {
		f.files.Add(b.Inputs.File)
	}
	s, err := b.Inputs.Read()
	if err != nil {
		return s, err
	}
	for _, d := range s.Config.Drivers {
		for _, p := range d.Policies {
			if p.Use == "" && p.Mode != config.Off {
				f.files.Add(p.Wasm + p.Exec)
			}
		}
	}
	return s, nil
}

func (b *broker) load(ctx context.Context, s source.Source) configuration {
	if b.SetThreads {
		b.threads.fit(s.Config)
	}
	return configuration{Source: s, since: time.Now(), loaded: b.pool.Load(ctx, s.Config, load.Options{NodeName: b.NodeName, Copies: s.Copies})}
}

// first returns what to start with, and why that is not the file if it is not.
// A module that does not load is no reason: it is a broken policy.
func (b *broker) first(ctx context.Context) (c configuration, rejected, err error) {
	b.follower.retryAt = time.Now().Add(firstRetry)
	s, rejected := b.read()
	if saved, err := b.dir.LastGood(); rejected == nil && err == nil {
		rejected = s.CutOff(source.Source{Text: saved.Text})
	}
	if rejected == nil {
		c = b.load(ctx, s)
		problems := c.loaded.Problems(func(*load.Driver, *load.Policy) bool { return true })
		if len(problems) == 0 {
			return c, nil, nil
		}
		c.loaded.Release()
		rejected = problems
	}
	if s, err = b.Inputs.Fallback(b.dir, s, rejected); err != nil {
		return configuration{}, rejected, err
	}
	if s.Kind == report.FromLastGood {
		b.complain("THE CONFIG FILE IS BAD; starting from the last good config", rejected)
	} else {
		b.complain("THE CONFIG FILE IS BAD and no good one is saved; serving WITHOUT POLICIES", rejected)
	}
	return b.load(ctx, s), rejected, nil
}

// reload puts the file in force, or leaves what runs as it is.
func (b *broker) reload(ctx context.Context, why trigger) {
	if why != retried {
		b.follower.backoff, b.follower.retryAt = 0, time.Now().Add(firstRetry)
	}
	running, _, _ := b.snapshot()
	s, err := b.read()
	if err == nil && why == changed && s.Shortens(running.Source) && !b.staysStill(ctx) {
		return
	}
	var next configuration
	if err == nil {
		next, err = b.admit(ctx, s, running)
	}
	switch {
	case ctx.Err() != nil:
		next.loaded.Release()
	case err != nil:
		b.reject(err, why)
	default:
		b.apply(next, nil)
		b.metrics.Reloaded(true)
	}
}

// staysStill reports whether the config file is left alone for a while. If it
// is not, the next poll sees the change.
func (b *broker) staysStill(ctx context.Context) bool {
	before := watch.StampOf(b.Inputs.File)
	for range shortenedWait / watch.Interval {
		if !pause(ctx, watch.Interval) || b.follower.files.Changed() || watch.StampOf(b.Inputs.File) != before {
			return false
		}
	}
	return true
}

// admit loads s if it may replace what runs. A policy that is broken already
// does not count against it, or the edit that works round it would be refused.
func (b *broker) admit(ctx context.Context, s source.Source, running configuration) (configuration, error) {
	if err := s.CutOff(running.Source); err != nil {
		return configuration{}, err
	}
	if err := b.checkNames(s); err != nil {
		return configuration{}, err
	}
	next := b.load(ctx, s)
	problems := next.loaded.Problems(func(d *load.Driver, p *load.Policy) bool {
		for oldDriver, old := range running.loaded.All() {
			if oldDriver.Listen == d.Listen && old.Config.Name == p.Config.Name && old.Broken() != nil {
				return true
			}
		}
		b.follower.loadFailed = true
		return false
	})
	if len(problems) > 0 {
		next.loaded.Release()
		return configuration{}, problems
	}
	return next, nil
}

// checkNames refuses a name that would have a serving driver refused.
func (b *broker) checkNames(s source.Source) error {
	for _, c := range s.Config.Drivers {
		for _, d := range b.configured() {
			if slices.Equal(d.config().Instances, c.Instances) && d.renamedBy(c) {
				return config.Problems{{File: s.File, Message: fmt.Sprintf(
					"the driver at %s calls itself %q, not %q; correct its name", c.Instances[0], d.knownName(), c.Name)}}
			}
		}
	}
	return nil
}

func (b *broker) reject(err error, why trigger) {
	b.mu.Lock()
	known := b.rejected != nil && b.rejected.Error() == err.Error()
	b.rejected = err
	b.mu.Unlock()
	if why != retried || !known {
		b.complain("THE CONFIG FILE IS BAD; the running config stays", err)
		b.metrics.Reloaded(false)
	}
}

func (b *broker) complain(message string, err error) {
	for _, problem := range problemLines(err) {
		b.Log.Error(message, "problem", problem)
	}
}

func problemLines(err error) []string {
	if err == nil {
		return nil
	}
	const most = 50
	lines := strings.Split(err.Error(), "\n")
	if len(lines) > most {
		return append(lines[:most], fmt.Sprintf("and %d more; csiward validate lists them", len(lines)-most))
	}
	return lines
}
