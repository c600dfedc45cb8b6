package contain

import (
	"context"
	"sync"

	"github.com/csiward/csiward/plugins/policy"
)

// Lifetime is a context that ends when its module is closed. It tracks the module's goroutines.
type Lifetime struct {
	context.Context //nolint:containedctx // a Lifetime is a context

	end     context.CancelCauseFunc
	running sync.WaitGroup
}

// NewLifetime returns a Lifetime that lasts until End.
func NewLifetime() *Lifetime {
	ctx, end := context.WithCancelCause(context.Background())
	return &Lifetime{Context: ctx, end: end}
}

// Go runs f, which must return soon after the Lifetime is done.
func (l *Lifetime) Go(f func()) { l.running.Go(f) }

// End cancels the Lifetime and waits for its goroutines.
func (l *Lifetime) End() {
	l.end(ErrClosed)
	l.running.Wait()
}

// Decide runs decide and waits for it, or until the caller gives up. In that
// case decide keeps running: interrupting it would destroy a healthy instance,
// and a hung one would never reach its timeout and be reported.
func (l *Lifetime) Decide(caller context.Context, decide func() (*policy.Decision, error)) (*policy.Decision, error) {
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
