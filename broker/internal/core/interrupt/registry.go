package interrupt

import (
	"context"
	"slices"
	"sync"
)

// registry has, for each key, the work that is under way and the calls that are present.
type registry[K, Call comparable] struct {
	mu    sync.Mutex
	work  map[K][]*work[Call]
	calls map[K][]Call
}

// work is asked with the registry's lock held.
type work[Call any] struct {
	mustEnd func(present []Call) bool
	// end reports whether there was still something to end.
	end func() bool
	// at is its place in its list, or -1 once it is removed. Thousands of calls can wait, so no list is searched.
	at int
}

// add calls end once, when mustEnd reports true: now, or when a call enters.
func (r *registry[K, Call]) add(key K, mustEnd func(present []Call) bool, end func() bool) (remove func()) {
	w := &work[Call]{mustEnd: mustEnd, end: end}
	r.mu.Lock()
	defer r.mu.Unlock()
	if mustEnd(r.calls[key]) {
		end()
		return func() {}
	}
	if r.work == nil {
		r.work = map[K][]*work[Call]{}
	}
	w.at, r.work[key] = len(r.work[key]), append(r.work[key], w)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.remove(key, w)
	}
}

func (r *registry[K, Call]) remove(key K, w *work[Call]) {
	if w.at < 0 {
		return
	}
	// The last of the list takes its place.
	all, last := r.work[key], len(r.work[key])-1
	moved := all[last]
	all[w.at], moved.at = moved, w.at
	w.at = -1
	if r.work[key] = slices.Delete(all, last, last+1); last == 0 {
		delete(r.work, key)
	}
}

// until is add for work that a context ends.
func (r *registry[K, Call]) until(ctx context.Context, key K, cause error, mustEnd func(present []Call) bool) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	remove := r.add(key, mustEnd, func() bool {
		cancel(cause)
		return true
	})
	return ctx, func() {
		remove()
		cancel(nil)
	}
}

// enter makes the call present until leave is called, and reports whether that has ended any work.
func (r *registry[K, Call]) enter(key K, c Call) (ended bool, leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls == nil {
		r.calls = map[K][]Call{}
	}
	r.calls[key] = append(r.calls[key], c)
	for _, w := range slices.Backward(r.work[key]) { // a removal moves only what has been asked already
		if w.mustEnd(r.calls[key]) {
			r.remove(key, w)
			ended = w.end() || ended
		}
	}
	return ended, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		at := slices.Index(r.calls[key], c)
		if r.calls[key] = slices.Delete(r.calls[key], at, at+1); len(r.calls[key]) == 0 {
			delete(r.calls, key)
		}
	}
}
