package instance

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// An instance that owes an answer and has given none for askAfter ticks is asked for its
// name, to tell slow work from a process that has stopped. After unresponsiveAfter it is reported.
// Ticks are counted, not the time, so that a broker that was itself stalled blames nobody.
const (
	defaultTick       = time.Second
	askAfter          = 5
	unresponsiveAfter = 15
)

// unanswered is how long an instance has answered nothing. It is only reported, and moves no call.
// A bypass has a stricter test, which does move calls: see keepProbing.
type unanswered struct {
	// owed is set from a call until an answer to any call, even if its caller gives up.
	owed  bool
	ticks int
	// since is zero until the instance counts as unresponsive.
	since time.Time
}

// heard notes an answer of any kind. It needs s.mu.
func (s *Set) heard(in *instance) {
	if since := in.unanswered.since; !since.IsZero() {
		s.log.Info("the driver answers again", "instance", in.id, "after", time.Since(since).Round(time.Second))
	}
	in.unanswered = unanswered{owed: in.calls > 0}
}

// watchAnswers runs for as long as the connection takes calls.
func (s *Set) watchAnswers(in *instance, c *connection) {
	s.mu.Lock()
	tick := s.config.tick
	in.unanswered.owed = true // the checks on a new connection begin
	s.mu.Unlock()
	// One question is open at a time, so that none pile up in an unresponsive driver.
	var asking atomic.Bool
	for wait.Sleep(c.ctx, tick) == nil {
		if s.countUnanswered(in, tick) >= askAfter && !asking.Swap(true) {
			s.workers.Go(func() {
				defer asking.Store(false)
				s.askName(c.ctx, in, c)
			})
		}
	}
}

func (s *Set) countUnanswered(in *instance, tick time.Duration) (ticks int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !in.unanswered.owed {
		return 0
	}
	if in.unanswered.ticks++; in.unanswered.ticks == unresponsiveAfter {
		span := unresponsiveAfter * tick
		in.unanswered.since = time.Now().Add(-span)
		s.log.Error("the driver accepts connections and answers nothing; restart it", "instance", in.id, "for", span, "calls", in.calls)
	}
	return in.unanswered.ticks
}

// askName sends GetPluginInfo, which every driver answers by itself. Its Probe may wait for a backend.
func (s *Set) askName(ctx context.Context, in *instance, c *connection) (result wire.Result) {
	if result = c.ask(ctx, method.Find(policy.GetPluginInfo)); result.Delivery == policy.Delivery_ANSWERED {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.heard(in)
	}
	return result
}

// Unresponsive asks the serving instance for its name, and returns its address if no answer comes within limit.
func (s *Set) Unresponsive(ctx context.Context, limit time.Duration) (address string) {
	s.mu.Lock()
	in := s.newest()
	if in == nil {
		s.mu.Unlock()
		return ""
	}
	c, address := in.connection, in.file.Path
	known := !in.unanswered.since.IsZero()
	in.unanswered.owed = true
	s.mu.Unlock()
	if known {
		return address // a question is open already
	}
	asking, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if s.askName(asking, in, c).Delivery == policy.Delivery_ANSWERED || ctx.Err() != nil || !c.usable() {
		return ""
	}
	return address
}
