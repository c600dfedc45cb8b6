package kube

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csiward/csiward/internal/wait"
)

const (
	// A driver's broker writes at most this many Events at once, and then one a second.
	eventBurst = 25
	// One Event is written again after a gap that doubles between these.
	minGap, maxGap = 2 * time.Second, 5 * time.Minute
	// seriesLife is the quiet time after which an intervention begins a new Event.
	seriesLife = 30 * time.Minute
	maxSeries  = 1024
	// maxSendDelay is the longest wait after the API server has failed.
	maxSendDelay = time.Minute
)

// series is the interventions of one topic, which make one Event with a count.
type series struct {
	eventCount
	// sent is the count that is settled, and due the earliest time to write more.
	sent int32
	due  time.Time
	gap  wait.Backoff

	// These belong to the goroutine that writes.
	name    string
	subject reference
	created bool
}

// eventCount is the part of an Event that is patched.
type eventCount struct {
	Count   int32       `json:"count"`
	Message string      `json:"message"`
	First   metav1.Time `json:"firstTimestamp"`
	Last    metav1.Time `json:"lastTimestamp"`
}

// outbox counts interventions at once, and writes them as its limits allow.
type outbox struct {
	cluster *Cluster
	stop    func()
	wake    chan struct{}
	dropped atomic.Uint64

	mu     sync.Mutex
	series map[eventKey]*series
}

func newOutbox(c *Cluster) *outbox {
	return &outbox{cluster: c, wake: make(chan struct{}, 1), series: map[eventKey]*series{}}
}

func (o *outbox) add(t eventKey, message string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now, s := metav1.Now(), o.series[t]
	if s == nil || s.sent == s.Count && now.Sub(s.Last.Time) > seriesLife {
		if s == nil && len(o.series) >= maxSeries && !o.evict() {
			o.dropped.Add(1)
			return
		}
		s = &series{eventCount: eventCount{First: now}, due: now.Time, name: component + "." + strings.ToLower(rand.Text())}
		o.series[t] = s
	}
	s.Count, s.Message, s.Last = s.Count+1, message, now
	if s.Count == s.sent+1 {
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
}

// evict forgets the quietest series that has been written, if there is one.
func (o *outbox) evict() bool {
	var quietest *series
	var its eventKey
	for t, s := range o.series {
		if s.sent == s.Count && (quietest == nil || s.Last.Before(&quietest.Last)) {
			quietest, its = s, t
		}
	}
	delete(o.series, its)
	return quietest != nil
}

// next returns the series that is due first, as it stands.
func (o *outbox) next() (t eventKey, first *series, counted eventCount) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for its, s := range o.series {
		if s.sent < s.Count && (first == nil || s.due.Before(first.due)) {
			t, first, counted = its, s, s.eventCount
		}
	}
	return t, first, counted
}

func (o *outbox) run(ctx context.Context) {
	o.awaitClient(ctx)
	limit := rate.NewLimiter(1, eventBurst)
	var backoff wait.Backoff
	for ctx.Err() == nil {
		t, s, counted := o.next()
		if s == nil || time.Now().Before(s.due) {
			o.await(ctx, s)
			continue
		}
		if limit.Wait(ctx) != nil {
			return
		}
		if o.deliver(ctx, t, s, counted) {
			backoff = 0
		} else {
			_ = wait.Sleep(ctx, o.cluster.api.throttle.delay(nil, &backoff, maxSendDelay))
		}
	}
}

// awaitClient reports missing credentials at once, and not only at its first Event.
func (o *outbox) awaitClient(ctx context.Context) {
	for {
		_, err := o.cluster.api.request(http.MethodPost, coreEvents)
		if err == nil {
			o.cluster.health.worked(coreEvents)
			return
		}
		o.cluster.health.failed(ctx, coreEvents, false, err)
		if wait.Sleep(ctx, maxSendDelay) != nil {
			return
		}
	}
}

// await returns when an intervention is added, or s is due.
func (o *outbox) await(ctx context.Context, s *series) {
	var due <-chan time.Time
	if s != nil {
		due = time.After(time.Until(s.due))
	}
	select {
	case <-ctx.Done():
	case <-o.wake:
	case <-due:
	}
}

// deliver reports whether the count is settled: written, or given up.
func (o *outbox) deliver(ctx context.Context, t eventKey, s *series, counted eventCount) (settled bool) {
	if s.subject.Name == "" {
		s.subject = o.cluster.subject(ctx, t.call)
	}
	dropped, settled := s.subject.Name == "", true
	if !dropped {
		err := o.write(ctx, t, s, counted)
		dropped = isFinalError(err)
		if settled = err == nil || dropped; settled {
			o.cluster.health.worked(coreEvents)
		} else {
			o.cluster.health.failed(ctx, coreEvents, false, err)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if dropped {
		o.dropped.Add(uint64(counted.Count - s.sent)) //nolint:gosec // a count only grows
	}
	// One that failed goes behind the others, in case the fault is its own.
	if s.due = time.Now(); settled {
		s.sent, s.due = counted.Count, s.due.Add(s.gap.Next(minGap, maxGap))
	}
	return settled
}
