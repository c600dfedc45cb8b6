package contain

import (
	"context"
	"sync"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

// Life spans a module from open to close, and owns its goroutines.
type Life struct {
	context.Context //nolint:containedctx // a Life is a context

	end     context.CancelCauseFunc
	running sync.WaitGroup
}

// NewLife returns a Life that lasts until End.
func NewLife() *Life {
	ctx, end := context.WithCancelCause(context.Background())
	return &Life{Context: ctx, end: end}
}

// Go runs f, which must return soon after the Life is done.
func (l *Life) Go(f func()) { l.running.Go(f) }

// End cancels the Life and waits for its goroutines.
func (l *Life) End() {
	l.end(ErrClosed)
	l.running.Wait()
}

// Sleep waits for d, and reports false if the Life ended first.
func (l *Life) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-l.Done():
	}
	return l.Err() == nil
}

// Decide waits for decide, or for the caller to go. In that case decide runs
// on: stopping it would cost a healthy module its instance, and would hide a
// hung one from its timeout.
func (l *Life) Decide(caller context.Context, decide func() (*policy.Decision, error)) (*policy.Decision, error) {
	var (
		decision *policy.Decision
		err      error
	)
	done := make(chan struct{})
	l.Go(func() {
		defer close(done)
		decision, err = decide()
	})
	select {
	case <-done:
		return decision, err
	case <-caller.Done():
		return nil, caller.Err()
	}
}

// Backoff is the wait before a restart that follows so many failures in a row.
// The first restart does not wait.
func Backoff(failures int, longest time.Duration) time.Duration {
	const first, maxDoublings = 50 * time.Millisecond, 10
	if failures <= 1 {
		return 0
	}
	return min(first<<min(failures-2, maxDoublings), longest)
}
