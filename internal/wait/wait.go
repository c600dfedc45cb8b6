// Package wait holds the sleep and the back-off that retry loops share.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d. If ctx ends first, it returns the error of ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Backoff is the latest wait in a series of retries. Zero starts a new series.
type Backoff time.Duration

// Next returns the next wait: first, and then twice the one before, up to limit.
func (b *Backoff) Next(first, limit time.Duration) time.Duration {
	d := min(max(2*time.Duration(*b), first), limit)
	*b = Backoff(d)
	return d
}
