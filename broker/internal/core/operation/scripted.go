package operation

import "github.com/csiward/csiward/broker/internal/core/queue"

// RefillBudget is for a scripted clock, on which no time would refill the retry
// budget. No call may be running.
func (c *Core) RefillBudget() { c.budget = queue.Budget{} }
