package operation

import (
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/state/journal"
)

const sweepEvery = time.Hour

type sweeps struct {
	mu   sync.Mutex
	last time.Time
}

// sweepIfDue drops stale records in the background. Only calls make records,
// so a call starts it and no timer is needed.
func (c *Core) sweepIfDue() {
	c.sweeps.mu.Lock()
	defer c.sweeps.mu.Unlock()
	if time.Since(c.sweeps.last) < sweepEvery {
		return
	}
	c.sweeps.last = time.Now()
	setup := c.enter()
	c.Background(func() {
		defer c.leave(setup)
		c.Notes.Expire()
		c.expireSuspicions()
		known := c.evidence(setup.Setup)
		for _, r := range c.Book.Idle(evidence.StaleAfter) {
			if c.stopped.Err() == nil && known.Stale(r) {
				if c.Book.Apply(r.Key, journal.Expired{Touched: r.Touched}); !c.Book.Get(r.Key).Exists() {
					c.stages.drop(r.Key)
				}
			}
		}
	})
}
