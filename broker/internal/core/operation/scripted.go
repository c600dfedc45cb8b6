package operation

import (
	"time"

	"github.com/csiward/csiward/broker/internal/core/queue"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/state/journal"
)

// RefillBudget is for a scripted clock, on which no time would refill the retry
// budget. No call may be running.
func (c *Core) RefillBudget() { c.budget = queue.Budget{} }

// AssumeSuspected sets the count of G13 for the call's path, as a case describes it.
func (c *Core) AssumeSuspected(decoded *call.Call, calls int, heldFor time.Duration) {
	c.newOperation(Setup{}, decoded).keepSuspicion(journal.Suspicion{Calls: calls, Since: c.Now().Add(-heldFor)})
}
