package operation

import (
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/mounts"
)

const (
	sweepEvery = time.Hour
	// staleAfter is how long a record lasts that shows no sign of use.
	staleAfter = 24 * time.Hour
	// attachmentLife is long, since nothing shows whether an attachment is in
	// use. Its detach may have gone to another replica.
	attachmentLife = 30 * 24 * time.Hour
)

type sweeps struct {
	mu   sync.Mutex
	last time.Time
}

// sweepIfDue drops stale records in the background. Only calls make records, so
// calls can also be what starts it.
func (c *Core) sweepIfDue() {
	c.sweeps.mu.Lock()
	defer c.sweeps.mu.Unlock()
	if time.Since(c.sweeps.last) < sweepEvery {
		return
	}
	c.sweeps.last = time.Now()
	setup := c.enter()
	go func() {
		defer c.leave(setup)
		for _, r := range c.Book.All() {
			if c.stopped.Err() == nil && c.stale(setup.Setup, r) {
				c.Book.Delete(r.Key, func(now journal.Record) bool {
					untouched := now.Touched.Equal(r.Touched)
					if untouched {
						c.stages.drop(r.Key)
					}
					return untouched
				})
			}
		}
	}()
}

func (c *Core) stale(setup Setup, r journal.Record) bool {
	idle := time.Since(r.Touched)
	switch {
	case idle < staleAfter || c.inDoubt(r):
		return false
	case r.Subject == method.Attach:
		return r.Success.IsZero() && r.Pins.IsZero() || idle >= attachmentLife && r.Pins.IsZero()
	}
	place := c.look(setup, r.Place)
	if r.Success.IsZero() {
		return !place.Mounted
	}
	// A success lasts for the boot, unless its path is seen to be gone.
	return place.NoParent || place.Evidence && place.Content == mounts.Absent
}
