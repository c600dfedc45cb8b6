package mounts

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// startTimeout bounds the wait for a prober to get as far as the mount.
	startTimeout = 30 * time.Second
	// The end of a killed thread is not announced, so it is looked for at these intervals.
	firstPoll, slowestPoll = 2 * time.Millisecond, 100 * time.Millisecond
)

// topic is what a question is about.
type topic struct {
	filesystem Filesystem
	kind       prober.Kind
}

// question is one touch of a mount, which any number of probes wait for. The
// mutex of probes guards its fields until the channel above them is closed.
type question struct {
	serial  uint64
	topic   topic
	mount   *Mount
	prober  *child
	waiters int

	// touched is closed when the prober's thread is about to touch the mount.
	touched chan struct{}
	thread  int
	since   time.Time

	// ended is closed when the mount has answered, or the prober has been killed.
	ended  chan struct{}
	answer Answer
	killed bool
	// void is set if this mount has gone or is being torn down. Other mounts of
	// its filesystem can still be asked.
	void bool
}

// await waits for the answer on behalf of a mount, or says to ask again. A
// question that had ended before the probe joined it can only be stuck.
func (q *question) await(ctx context.Context, m *Mount, limit time.Duration) (answer Answer, again bool) {
	late := wait.Closed(q.ended)
	if !q.endsInTime(ctx, limit) {
		if ctx.Err() == nil && wait.Closed(q.touched) {
			answer.Health = policy.Health_HUNG
		}
		return answer, false
	}
	if q.void && q.mount.Point == m.Point && !late {
		return Answer{}, false
	}
	if !q.killed {
		return q.answer, q.void || q.answer.OwnOnly() && q.mount.ID != m.ID
	}
	// A second touch would only hang beside the first.
	if q.letsGo(ctx, q.since.Add(limit)) || ctx.Err() != nil {
		return Answer{}, true
	}
	return Answer{Health: policy.Health_HUNG}, false
}

func (q *question) endsInTime(ctx context.Context, limit time.Duration) bool {
	timeout := time.NewTimer(startTimeout)
	defer timeout.Stop()
	for touched := q.touched; ; {
		select {
		case <-touched:
			touched = nil
			timeout.Reset(time.Until(q.since.Add(limit)))
		case <-q.ended:
			return true
		case <-timeout.C:
			return wait.Closed(q.ended)
		case <-ctx.Done():
			return false
		}
	}
}

// letsGo waits until the thread of a killed question has left its mount.
func (q *question) letsGo(ctx context.Context, deadline time.Time) bool {
	for pause := firstPoll; q.stuck(); pause = min(2*pause, slowestPoll) {
		left := time.Until(deadline)
		if left <= 0 {
			return false
		}
		select {
		case <-time.After(min(pause, left)):
		case <-q.prober.exited:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// stuck reports whether the thread of a killed question is still in its mount.
// No signal ends a request that a FUSE daemon has read and not answered.
func (q *question) stuck() bool {
	return q.thread != 0 && !wait.Closed(q.prober.exited) && unix.Tgkill(q.prober.pid, q.thread, 0) == nil
}
