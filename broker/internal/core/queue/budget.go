package queue

import (
	"sync"
	"time"
)

const (
	// The retry budget, in tenths of a retry: it starts full, and gains one
	// retry for every ten calls and every second.
	budgetSize      = 100
	budgetPerRetry  = 10
	budgetPerCall   = 1
	budgetTenthTime = 100 * time.Millisecond
)

// Budget keeps retries from multiplying an outage. The zero value is full.
type Budget struct {
	mu       sync.Mutex
	spent    int64
	refilled time.Time
}

// Count credits one call.
func (b *Budget) Count() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = max(b.spent-budgetPerCall, 0)
}

// Take pays for one retry, if it can.
func (b *Budget) Take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	elapsed := time.Since(b.refilled).Truncate(budgetTenthTime)
	if b.spent -= int64(elapsed / budgetTenthTime); b.spent <= 0 {
		b.spent, b.refilled = 0, time.Now()
	} else {
		b.refilled = b.refilled.Add(elapsed)
	}
	if b.spent+budgetPerRetry > budgetSize {
		return false
	}
	b.spent += budgetPerRetry
	return true
}
