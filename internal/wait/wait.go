// Package wait has the ways of waiting that loops share, and the guard for a call that may hang.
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

// Signal wakes one loop. Any number of sends between two waits count as one.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Await waits until the signal is sent, ctx ends or due delivers. Either channel may be nil.
func (s Signal) Await(ctx context.Context, due <-chan time.Time) {
	select {
	case <-s:
	case <-due:
	case <-ctx.Done():
	}
}

// Closed reports whether c is closed. Nothing may ever be sent on it.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// ClosesWithin is [Closed] that waits at most limit.
func ClosesWithin(c <-chan struct{}, limit time.Duration) bool {
	if !Closed(c) {
		select {
		case <-c:
		case <-time.After(limit):
		}
	}
	return Closed(c)
}
