// Package queue delays attempts for the limits that policies set, and for the retry budget.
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
	// Slot is how long the attempt may keep its slot. 0 means to its end.
	Slot time.Duration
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
	// expiring is set while a timer is due to look at the idle lane.
	expiring bool
}

type waiter struct {
	needs    []Need
	priority int
	admitted chan struct{}
	// slots has the queues in which it still has one, each with the timer of its limit, if any.
	slots map[Key]*time.Timer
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
	q.lane(key).closeUntil(time.Now().Add(d))
	q.dropIfIdle(key)
}

// Waiting returns the number of attempts that wait.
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
	}
	for key := range w.slots {
		q.free(w, key)
	}
	q.admit()
}

// free gives up one of the waiter's slots, unless that has been done.
func (q *Queues) free(w *waiter, key Key) {
	limit, held := w.slots[key]
	if !held {
		return
	}
	if delete(w.slots, key); limit != nil {
		limit.Stop()
	}
	q.lanes[key].count(w, -1)
	q.dropIfIdle(key)
}

// dropIfIdle forgets a lane in which nothing runs, as soon as it delays nothing.
func (q *Queues) dropIfIdle(key Key) {
	switch l := q.lanes[key]; {
	case l.running > 0 || l.expiring:
	case l.notBefore.After(time.Now()):
		l.expiring = true
		q.after(time.Until(l.notBefore), func() {
			l.expiring = false
			q.dropIfIdle(key)
		})
	default:
		delete(q.lanes, key)
	}
}

// after runs do under the lock.
func (q *Queues) after(d time.Duration, do func()) *time.Timer {
	return time.AfterFunc(d, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		do()
	})
}

// admit lets in every waiter that fits, and sets the timer for the first that
// waits only for time.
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
	if q.timer != nil {
		q.timer.Stop()
	}
	if !wake.IsZero() {
		q.timer = q.after(wake.Sub(now), q.admit)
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
	w.slots = make(map[Key]*time.Timer, len(w.needs))
	for _, need := range w.needs {
		l := q.lane(need.Key)
		l.count(w, 1)
		if need.PerSecond > 0 {
			l.closeUntil(now.Add(time.Duration(min(float64(time.Second)/need.PerSecond, float64(maxSpacing)))))
		}
		if w.slots[need.Key] = nil; need.Slot > 0 {
			w.slots[need.Key] = q.after(need.Slot, func() {
				q.free(w, need.Key)
				q.admit()
			})
		}
	}
	close(w.admitted)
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

func (l *lane) count(w *waiter, by int) {
	l.running += by
	if w.priority <= 0 {
		l.ordinary += by
	}
}

func (l *lane) closeUntil(t time.Time) {
	if t.After(l.notBefore) {
		l.notBefore = t
	}
}
