// Package queue holds attempts back for the limits that policies set, and for the retry budget.
package queue

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxSpacing keeps a tiny rate from closing a queue for good.
const maxSpacing = time.Hour

// Key names a queue. Each policy has its own.
type Key struct{ Policy, Name string }

// Need is one queue that an attempt must pass, with the limits that it obeys.
type Need struct {
	Key Key
	// Concurrency and PerSecond are unlimited at 0.
	Concurrency int
	PerSecond   float64
	// Reserved slots are kept for priorities above 0.
	Reserved int
}

// Queues holds one driver's queues. The zero value is ready for use.
type Queues struct {
	mu      sync.Mutex
	lanes   map[Key]*lane
	waiters []*waiter // by falling priority, then by arrival
	timer   *time.Timer
}

type lane struct {
	running, ordinary int // ordinary: those of priority 0 or less
	notBefore         time.Time
}

type waiter struct {
	needs    []Need
	priority int
	admitted chan struct{}
}

// Enter waits until all the queues have room at once, so that no slot is held
// while another is waited for. Its error is that of ctx.
func (q *Queues) Enter(ctx context.Context, needs []Need, priority int) (leave func(), err error) {
	w := &waiter{needs: needs, priority: priority, admitted: make(chan struct{})}
	q.mu.Lock()
	at := len(q.waiters)
	for at > 0 && q.waiters[at-1].priority < priority {
		at--
	}
	q.waiters = slices.Insert(q.waiters, at, w)
	q.admit()
	q.mu.Unlock()

	select {
	case <-w.admitted:
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		q.leave(w)
		return nil, err
	}
	return func() { q.leave(w) }, nil
}

// Pause admits nothing to the queue for d.
func (q *Queues) Pause(key Key, d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lane(key).holdUntil(time.Now().Add(d))
}

// Waiting returns the number of attempts held back.
func (q *Queues) Waiting() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiters)
}

func (q *Queues) leave(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if at := slices.Index(q.waiters, w); at >= 0 {
		q.waiters = slices.Delete(q.waiters, at, at+1)
	} else {
		q.count(w, -1)
	}
	q.admit()
}

// admit lets in every waiter that fits, and sets the timer for the first that
// only time holds back.
func (q *Queues) admit() {
	now := time.Now()
	var wake time.Time
	q.waiters = slices.DeleteFunc(q.waiters, func(w *waiter) bool {
		room, notBefore := q.room(w)
		if room && notBefore.After(now) && (wake.IsZero() || notBefore.Before(wake)) {
			wake = notBefore
		}
		if !room || notBefore.After(now) {
			return false
		}
		q.start(w, now)
		return true
	})
	for key, l := range q.lanes {
		if l.running == 0 && !l.notBefore.After(now) {
			delete(q.lanes, key)
		}
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	if !wake.IsZero() {
		q.timer = time.AfterFunc(wake.Sub(now), func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.admit()
		})
	}
}

func (q *Queues) room(w *waiter) (room bool, notBefore time.Time) {
	for _, need := range w.needs {
		l := q.lanes[need.Key]
		if l == nil {
			continue
		}
		if need.Concurrency > 0 && (l.running >= need.Concurrency ||
			w.priority <= 0 && l.ordinary >= max(need.Concurrency-need.Reserved, 1)) {
			return false, notBefore
		}
		if l.notBefore.After(notBefore) {
			notBefore = l.notBefore
		}
	}
	return true, notBefore
}

func (q *Queues) start(w *waiter, now time.Time) {
	q.count(w, 1)
	for _, need := range w.needs {
		if need.PerSecond > 0 {
			q.lane(need.Key).holdUntil(now.Add(time.Duration(min(float64(time.Second)/need.PerSecond, float64(maxSpacing)))))
		}
	}
	close(w.admitted)
}

func (q *Queues) count(w *waiter, by int) {
	for _, need := range w.needs {
		l := q.lane(need.Key)
		l.running += by
		if w.priority <= 0 {
			l.ordinary += by
		}
	}
}

func (q *Queues) lane(key Key) *lane {
	if q.lanes == nil {
		q.lanes = map[Key]*lane{}
	}
	if q.lanes[key] == nil {
		q.lanes[key] = &lane{}
	}
	return q.lanes[key]
}

func (l *lane) holdUntil(t time.Time) {
	if t.After(l.notBefore) {
		l.notBefore = t
	}
}
