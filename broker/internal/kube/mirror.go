package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csiward/csiward/internal/wait"
)

const (
	// grace is how long a copy is still used once its watch is known to be lost.
	grace = 30 * time.Second
	// maxRelistDelay is the longest wait between tries. A broker that can do
	// without a resource asks for it again only after forbiddenDelay.
	maxRelistDelay = 30 * time.Second
	forbiddenDelay = 10 * time.Minute
)

var versions atomic.Uint64

// kind says how to read one resource into T.
type kind[T any] struct {
	resource resource
	// read returns an object's name, and nil if it is not this driver's.
	read func(json.RawMessage) (name string, kept *T, err error)
	// inherit, if set, carries over what only an earlier version could tell.
	inherit func(earlier, later *T)
	// key, if set, is what the objects are looked up by.
	key func(*T) string
}

// mirror is a copy of one driver's objects of a kind. It is not client-go's
// reflector, which hides whether its watch is open and holds every driver's
// objects whole while it lists.
type mirror[T any] struct {
	kind[T]
	api      *api
	health   *health
	optional bool
	stop     func()
	// tried is closed once the first reading has succeeded or failed.
	tried     chan struct{}
	markTried func()
	// behind is set from a 429 until a watch has caught up. It belongs to run.
	behind bool

	mu sync.RWMutex
	// objects are by name. They are replaced, never changed.
	objects map[string]*T
	byKey   map[string][]*T
	// version names the present objects, among those of all mirrors.
	version uint64
	// watching is set while changes arrive, and lost is when that last ended.
	watching bool
	lost     time.Time
	// failing is set from an error until changes arrive again.
	failing bool
}

func newMirror[T any](a *api, h *health, k kind[T]) *mirror[T] {
	tried := make(chan struct{})
	return &mirror[T]{kind: k, api: a, health: h, tried: tried, markTried: sync.OnceFunc(func() { close(tried) })}
}

// run lists again after any break but a 429: a watch that resumes would look current
// while it still catches up.
func (m *mirror[T]) run(ctx context.Context) {
	var backoff wait.Backoff
	for {
		began := time.Now()
		err := m.follow(ctx)
		// The API server ends a watch that has fallen behind as a matter of routine.
		routine := apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
		if !routine {
			m.health.failed(ctx, m.resource, m.optional, err)
		}
		if watched := m.watchEnded(!routine); watched && time.Since(began) > watchLife {
			backoff = 0
		}
		delay := m.api.throttle.delay(err, &backoff, maxRelistDelay)
		if m.optional && apierrors.IsForbidden(err) {
			delay = forbiddenDelay
		}
		if wait.Sleep(ctx, delay) != nil {
			return
		}
	}
}

func (m *mirror[T]) watchEnded(failing bool) (watched bool) {
	defer m.markTried()
	m.mu.Lock()
	defer m.mu.Unlock()
	if watched = m.watching; watched {
		m.lost = time.Now()
	}
	m.watching, m.failing = false, failing
	return watched
}

func (m *mirror[T]) watchOpened() {
	defer m.markTried()
	m.health.worked(m.resource)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watching, m.failing = true, false
}

func (m *mirror[T]) replace(objects map[string]*T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	earlier := m.objects
	m.version = versions.Add(1)
	m.objects, m.byKey = make(map[string]*T, len(objects)), map[string][]*T{}
	for name, object := range objects {
		m.add(name, earlier[name], object)
	}
}

// put replaces the named object, or with nil removes it.
func (m *mirror[T]) put(name string, object *T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	earlier := m.objects[name]
	if earlier != nil || object != nil {
		m.version = versions.Add(1)
	}
	delete(m.objects, name)
	if earlier != nil && m.key != nil {
		key := m.key(earlier)
		if m.byKey[key] = slices.DeleteFunc(m.byKey[key], func(o *T) bool { return o == earlier }); len(m.byKey[key]) == 0 {
			delete(m.byKey, key)
		}
	}
	if object != nil {
		m.add(name, earlier, object)
	}
}

func (m *mirror[T]) add(name string, earlier, object *T) {
	if earlier != nil && m.inherit != nil {
		m.inherit(earlier, object)
	}
	m.objects[name] = object
	if m.key != nil {
		m.byKey[m.key(object)] = append(m.byKey[m.key(object)], object)
	}
}

// freshness says how up to date a copy is.
type freshness struct {
	// current means that changes arrive, and usable that they did within grace.
	current, usable bool
	// loading means that it is being read, and that no error stands in the way.
	loading bool
}

func (s freshness) and(t freshness) freshness {
	return freshness{
		current: s.current && t.current, usable: s.usable && t.usable,
		loading: (s.loading || t.loading) && (s.loading || s.current) && (t.loading || t.current),
	}
}

// view calls read, which must not block, with the copy locked.
func (m *mirror[T]) view(read func(freshness)) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	read(freshness{current: m.watching, usable: m.watching || time.Since(m.lost) < grace, loading: !m.watching && !m.failing})
}

func (m *mirror[T]) problem() (text string) {
	m.view(func(s freshness) {
		if !s.usable {
			text = string(m.resource) + " are being read"
		}
	})
	return cmp.Or(m.health.problem(m.resource), text)
}
