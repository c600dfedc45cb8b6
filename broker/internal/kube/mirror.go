package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/csiward/csiward/internal/page"
	"github.com/csiward/csiward/internal/wait"
)

const (
	// grace is how long a copy is still used once its watch is known to be lost.
	grace = 30 * time.Second
	// maxRelistDelay is the longest wait between tries. A broker that can do
	// without a resource that it is refused waits up to forbiddenDelay.
	maxRelistDelay = 30 * time.Second
	forbiddenDelay = 10 * time.Minute
)

var versions atomic.Uint64

// kind says how to read one resource into T.
type kind[T any] struct {
	resource resource
	// selector, if set, has the API server pick the objects by their fields.
	selector string
	// read returns an object's name, and nil if it is not this driver's.
	read func(json.RawMessage) (name string, kept *T, err error)
	// inherit, if set, carries over what only an earlier version could tell.
	inherit func(earlier, later *T)
	// key, if set, is what the objects are looked up by.
	key func(*T) string
	// hear, if set, takes the place of read and of a copy. It gets each object that is written from now on.
	hear func(json.RawMessage)
}

// mirror is a copy of one driver's objects of a kind. It is not client-go's
// reflector, which hides whether its watch is open and keeps every driver's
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
	// missed asks an optional copy that has been refused to try again.
	missed wait.Signal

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
	// refused is set if the broker lacks the credentials or the right to watch, and has never had them.
	refused bool
}

// startMirror starts a copy. An optional one is for what can do without it, such as Events.
func startMirror[T any](c *background, k kind[T], optional bool) *mirror[T] {
	tried := make(chan struct{})
	m := &mirror[T]{kind: k, api: c.api, health: c.health, optional: optional, missed: wait.NewSignal(), tried: tried, markTried: sync.OnceFunc(func() { close(tried) })}
	m.stop = c.start(k.resource, m.run)
	return m
}

// awaitFirstReading returns once that has succeeded or failed, or at the deadline.
func (m *mirror[T]) awaitFirstReading(ctx context.Context, deadline time.Time) {
	select {
	case <-m.tried:
	case <-ctx.Done():
	case <-time.After(time.Until(deadline)):
	}
}

// run lists again after any break but a 429: a watch that resumes would look current
// while it still catches up.
func (m *mirror[T]) run(ctx context.Context) {
	var backoff wait.Backoff
	for started := time.Now(); ; {
		began := time.Now()
		err := m.follow(ctx)
		// The API server ends a watch that has fallen behind as a matter of routine.
		routine := apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
		if !routine {
			m.health.failed(ctx, m.resource, m.optional, err)
		}
		if apierrors.IsForbidden(err) || !m.api.connected() {
			m.noteRefusal()
		}
		if watched := m.watchEnded(!routine); watched && time.Since(began) > watchLife {
			backoff = 0
		}
		delay := m.api.throttle.delay(err, &backoff, maxRelistDelay)
		if wait.Sleep(ctx, delay) != nil {
			return
		}
		if m.optional && apierrors.IsForbidden(err) && m.wasRefused() {
			// The wait grows with the refusal's age: at first an install's RBAC, or the API server, may be on its way.
			select {
			case <-ctx.Done():
			case <-m.missed:
			case <-time.After(min(time.Since(started)/4, forbiddenDelay-delay)):
				backoff = 0 // it spaces only the tries that are asked for
			}
		}
	}
}

// noteRefusal passes over one that follows a watch, since an API server that is starting may refuse everyone.
func (m *mirror[T]) noteRefusal() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refused = !m.watching && m.lost.IsZero()
}

func (m *mirror[T]) wasRefused() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.refused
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
	m.refused = false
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

// amend replaces the objects that match with changed copies. It is for a kind without a key.
func (m *mirror[T]) amend(matches func(*T) bool, change func(*T)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, object := range m.objects {
		if matches(object) {
			m.objects[name], m.version = new(*object), versions.Add(1)
			change(m.objects[name])
		}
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

// find returns the objects that have this key.
func (m *mirror[T]) find(key string) (found []*T, usable bool) {
	m.view(func(s freshness) { found, usable = slices.Clone(m.byKey[key]), s.usable })
	return found, usable
}

func (m *mirror[T]) problem() (text string) {
	m.view(func(s freshness) {
		if !s.usable {
			text = m.resource.name + " are being read"
		}
	})
	return cmp.Or(m.health.problem(m.resource), text)
}

const (
	// pageSize keeps each request of a listing short.
	pageSize = 250
	// watchLife is how long the API server is asked to keep a watch. One that
	// lasts much longer has hung, so this bounds how long that goes unnoticed.
	watchLife = time.Minute
)

// follow lists, and then watches until that fails.
func (m *mirror[T]) follow(ctx context.Context) error {
	admitted := func(request func() error) error { return m.untilAdmitted(ctx, request) }
	var version string
	if m.hear == nil {
		objects, listed, err := m.list(ctx, "", func(*T) bool { return true }, admitted)
		if err != nil {
			return err
		}
		m.replace(objects)
		version = listed
	}
	for {
		var began time.Time
		if err := admitted(func() (err error) {
			if began = time.Now(); m.hear != nil {
				version, err = m.present(ctx)
			}
			if err == nil {
				version, err = m.watch(ctx, version)
			}
			return err
		}); err != nil {
			return err
		}
		if time.Since(began) < time.Second {
			return fmt.Errorf("the watch of %s was closed at once", m.resource)
		}
	}
}

// present returns the resource version of this moment. The API server has no cache of Events, so a list with a
// selector would read them all from etcd, and a watch that resumed would read again all since its last match.
func (m *mirror[T]) present(ctx context.Context) (version string, err error) {
	listed, err := m.api.list(ctx, m.resource, map[string]string{"limit": "1"}, func(json.RawMessage) error { return nil })
	return listed.ResourceVersion, err
}

// list returns the wanted objects among all, or among those with this name. The request for each page goes through try.
// Without a selector it names no resource version, so that no lagging API server can turn the copy back in time.
func (m *mirror[T]) list(ctx context.Context, name string, wanted func(*T) bool, try func(func() error) error) (objects map[string]*T, version string, err error) {
	objects = map[string]*T{}
	query := map[string]string{"limit": strconv.Itoa(pageSize), "fieldSelector": page.Prefixed("metadata.name=", name)}
	if m.selector != "" {
		query = map[string]string{"fieldSelector": m.selector, "resourceVersion": "0"}
	}
	keep := func(item json.RawMessage) error {
		name, kept, err := m.read(item)
		if kept != nil && wanted(kept) {
			objects[name] = kept
		}
		return err
	}
	for {
		var listed metav1.ListMeta
		err = try(func() (err error) {
			listed, err = m.api.list(ctx, m.resource, query, keep)
			return err
		})
		if query["continue"] = listed.Continue; err != nil || listed.Continue == "" {
			return objects, listed.ResourceVersion, err
		}
	}
}

// watch applies the changes after version, and returns the version that it
// reached, also with an error.
func (m *mirror[T]) watch(ctx context.Context, version string) (string, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	hung := time.AfterFunc(requestTimeout, func() { cancel(errors.New("the API server has gone silent")) })
	defer hung.Stop()
	body, err := m.api.open(ctx, request{resource: m.resource, query: map[string]string{
		"fieldSelector": m.selector,
		"watch":         "true", "allowWatchBookmarks": "true", "resourceVersion": version, "timeoutSeconds": strconv.Itoa(int(watchLife.Seconds())),
	}})
	if err != nil {
		return version, err
	}
	defer body.Close()
	hung.Reset(watchLife + requestTimeout)
	defer m.openWhenCaughtUp()()
	for decoder := json.NewDecoder(body); ; {
		var c metav1.WatchEvent
		if err = decoder.Decode(&c); errors.Is(err, io.EOF) && ctx.Err() == nil {
			return version, nil
		}
		var next string
		if err == nil {
			next, err = m.apply(c)
		}
		if err != nil {
			return version, fmt.Errorf("watching %s: %w", m.resource, err)
		}
		version = next
	}
}

func (m *mirror[T]) apply(c metav1.WatchEvent) (version string, err error) {
	if c.Type == string(watch.Error) {
		var refusal apierrors.StatusError
		if err := json.Unmarshal(c.Object.Raw, &refusal.ErrStatus); err != nil {
			return "", err
		}
		return "", &refusal
	}
	var object struct {
		Metadata struct{ ResourceVersion string }
	}
	if err := json.Unmarshal(c.Object.Raw, &object); err != nil || c.Type == string(watch.Bookmark) {
		return object.Metadata.ResourceVersion, err
	}
	if m.hear != nil {
		if c.Type != string(watch.Deleted) {
			m.hear(c.Object.Raw)
		}
		return object.Metadata.ResourceVersion, nil
	}
	name, kept, err := m.read(c.Object.Raw)
	if err != nil {
		return "", err
	}
	if c.Type == string(watch.Deleted) {
		kept = nil
	}
	m.put(name, kept)
	return object.Metadata.ResourceVersion, nil
}

// untilAdmitted repeats one request while the API server answers 429. To list
// everything again would add to the load that it is shedding.
func (m *mirror[T]) untilAdmitted(ctx context.Context, request func() error) error {
	for backoff := wait.Backoff(0); ; {
		err := request()
		if !apierrors.IsTooManyRequests(err) {
			return err
		}
		m.behind = true
		m.health.failed(ctx, m.resource, m.optional, err)
		m.watchEnded(true)
		if err := wait.Sleep(ctx, m.api.throttle.delay(err, &backoff, maxRelistDelay)); err != nil {
			return err
		}
	}
}

// openWhenCaughtUp takes a watch for current, but not at once if it has changes to
// catch up on: nothing marks their end. Call done when the watch ends.
func (m *mirror[T]) openWhenCaughtUp() (done func()) {
	const catchUp = 2 * time.Second
	if !m.behind {
		m.watchOpened()
		return func() {}
	}
	opened := make(chan struct{})
	timer := time.AfterFunc(catchUp, func() {
		defer close(opened)
		m.watchOpened()
	})
	return func() {
		if !timer.Stop() {
			<-opened
			m.behind = false
		}
	}
}
