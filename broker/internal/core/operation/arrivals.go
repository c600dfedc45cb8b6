package operation

import (
	"context"
	"sync"

	"github.com/csiward/csiward/broker/internal/core/guard"
	"github.com/csiward/csiward/broker/internal/core/turn"
)

// arrivals tells operations of each NodeGetInfo. A Nomad agent calls that once as it starts, and
// takes no mount for finished before it has the answer. So an undo either hears of a new agent,
// and is refused, or keeps that agent waiting until it has ended (G4).
type arrivals struct {
	mu      sync.Mutex
	arrived chan struct{}
}

// next returns a channel that the next arrival closes. Before the first it is closed
// already, since nothing shows that this caller announces itself.
func (a *arrivals) next() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.arrived == nil {
		return unannounced
	}
	return a.arrived
}

var unannounced = func() chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

func (a *arrivals) announce() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.arrived != nil {
		close(a.arrived)
	}
	a.arrived = make(chan struct{})
}

func newCallerClaim(group turn.Group) []turn.Claim {
	return []turn.Claim{claim("new caller", "", "", group)}
}

// claimAgainstNewCaller is none for kubelet, which repeats its calls after a restart.
func (o *operation) claimAgainstNewCaller() []turn.Claim {
	if !guard.ForNomad(o.known.Key.Location) {
		return nil
	}
	return newCallerClaim(sharing)
}

// admitCaller waits for the running undos at Nomad's paths.
func (c *Core) admitCaller(ctx context.Context) error {
	c.arrivals.announce()
	passed, err := c.undos.Take(ctx, newCallerClaim(turn.Alone), false)
	if err == nil {
		passed.End()
	}
	return err
}
