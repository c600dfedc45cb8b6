package mounts

import (
	"maps"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// slow is the time from which an answer, or the wait for one, shows that the question is a burden.
	slow = time.Second
	// longRest is how long a filesystem is then left alone.
	longRest = 5 * time.Minute
)

// rests remembers the filesystems that were slow, so that they are left alone. An error is never
// remembered: it costs nothing to ask again, and an eviction needs a fresh one.
type rests struct {
	mu  sync.Mutex
	all map[topic]rest
}

type rest struct {
	answer       Answer
	began, until time.Time
	// For a hung filesystem: when the first of a row of unanswered touches was made, when the latest was, and how long that was waited for.
	firstTouch, lastTouch time.Time
	waited                time.Duration
}

// last returns the last answer of a filesystem that rests. Whoever would wait longer for a hung one may ask it.
func (rs *rests) last(about topic, ask Ask, now time.Time) (_ Answer, resting bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.all[about]
	return r.answer, now.Before(r.until) && !r.began.Before(ask.Since) && (r.answer.Health != policy.Health_HUNG || ask.Limit <= r.waited)
}

// answered notes an answer. A cheap question is slow when it queues behind others, so it takes two in a row to show a burden.
func (rs *rests) answered(about topic, answer Answer, took time.Duration, cheap bool, now time.Time) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	earlier, r := rs.all[about], rest{answer: answer, began: now, until: now.Add(longRest)}
	if cheap && earlier.answer.Health != policy.Health_HEALTHY {
		r.until = now.Add(slow)
	}
	if delete(rs.all, about); took >= slow && answer.Health == policy.Health_HEALTHY && !answer.Failing {
		rs.put(about, r)
	}
}

// hung notes a touch that was not answered. That may be an outage, whose end should be
// seen soon. So the filesystem rests only for as long as it has hung so far.
func (rs *rests) hung(about topic, touched time.Time, waited time.Duration, now time.Time) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	earlier := rs.all[about]
	if waited < slow || earlier.lastTouch.Equal(touched) && waited <= earlier.waited {
		return
	}
	r := rest{answer: Answer{Health: policy.Health_HUNG}, began: now, firstTouch: touched, lastTouch: touched, waited: waited}
	if !earlier.firstTouch.IsZero() && !earlier.forgotten(now) {
		r.firstTouch = earlier.firstTouch
	}
	if r.until = now.Add(longRest); about.kind == prober.Stat {
		r.until = now.Add(min(now.Sub(r.firstTouch), longRest))
	}
	rs.put(about, r)
}

func (r rest) forgotten(now time.Time) bool { return now.Sub(r.until) > longRest }

func (rs *rests) put(about topic, r rest) {
	if rs.all == nil {
		rs.all = map[topic]rest{}
	}
	maps.DeleteFunc(rs.all, func(_ topic, old rest) bool { return old.forgotten(r.began) })
	rs.all[about] = r
}

func (rs *rests) end() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	clear(rs.all)
}
