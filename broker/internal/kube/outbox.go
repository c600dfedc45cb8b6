package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csiward/csiward/broker/internal/kube/object"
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
	// sent is the count that is written or given up, and due the earliest time to write more.
	sent int32
	due  time.Time
	gap  wait.Backoff

	// These belong to the goroutine that writes.
	name    string
	subject object.Reference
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
	wake    wait.Signal
	dropped atomic.Uint64

	mu     sync.Mutex
	series map[eventKey]*series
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
		o.wake.Send()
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
		switch {
		case s == nil:
			o.wake.Await(ctx, nil)
		case time.Now().Before(s.due):
			o.wake.Await(ctx, time.After(time.Until(s.due)))
		case limit.Wait(ctx) != nil:
			return
		case o.deliver(ctx, t, s, counted):
			backoff = 0
		default:
			_ = wait.Sleep(ctx, o.cluster.api.throttle.delay(nil, &backoff, maxSendDelay))
		}
	}
}

// awaitClient reports missing credentials at once, and not only at its first Event.
func (o *outbox) awaitClient(ctx context.Context) {
	for {
		_, err := o.cluster.api.connect()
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

// deliver reports whether the count is done with: written, or given up.
func (o *outbox) deliver(ctx context.Context, t eventKey, s *series, counted eventCount) (done bool) {
	if s.subject.Name == "" {
		s.subject = o.cluster.subject(ctx, t.call)
	}
	dropped, done := s.subject.Name == "", true
	if !dropped {
		err := o.write(ctx, t, s, counted)
		dropped = isFinalError(err)
		if done = err == nil || dropped; done {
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
	if s.due = time.Now(); done {
		s.sent, s.due = counted.Count, s.due.Add(s.gap.Next(minGap, maxGap))
	}
	return done
}

// isFinalError reports whether writing this Event can never succeed, as when its namespace is gone.
func isFinalError(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.HasStatusCause(err, "NamespaceTerminating")
}

// event is a core/v1 Event.
type event struct {
	metav1.TypeMeta
	eventCount
	Metadata       metav1.ObjectMeta `json:"metadata"`
	InvolvedObject object.Reference  `json:"involvedObject"`
	Reason         string            `json:"reason"`
	Type           string            `json:"type"`
	Source         source            `json:"source"`
	// These two repeat Source, for readers of events.k8s.io.
	ReportingComponent string `json:"reportingComponent"`
	ReportingInstance  string `json:"reportingInstance"`
}

type source struct {
	Component string `json:"component"`
	Host      string `json:"host,omitempty"`
}

// write patches the Event, or creates it if it is new or has expired.
func (o *outbox) write(ctx context.Context, t eventKey, s *series, counted eventCount) error {
	api, namespace := o.cluster.api, cmp.Or(s.subject.Namespace, metav1.NamespaceDefault)
	patch := request{verb: http.MethodPatch, resource: coreEvents, namespace: namespace, name: s.name, content: counted}
	if s.created {
		if _, err := api.send(ctx, patch); !apierrors.IsNotFound(err) {
			return err
		}
	}
	e := event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"}, eventCount: counted,
		Metadata:       metav1.ObjectMeta{Namespace: namespace, Name: s.name},
		InvolvedObject: s.subject, Reason: t.reason, Type: "Normal", Source: source{component, o.cluster.NodeName},
		ReportingComponent: component, ReportingInstance: o.cluster.NodeName,
	}
	if t.warning {
		e.Type = "Warning"
	}
	_, err := api.send(ctx, request{verb: http.MethodPost, resource: coreEvents, namespace: namespace, content: e})
	if apierrors.IsAlreadyExists(err) { // an earlier try's answer was lost
		_, err = api.send(ctx, patch)
	}
	s.created = err == nil
	return err
}
