package telemetry

import (
	"maps"
	"sync"
	"sync/atomic"
)

// memo remembers the series of each label set. Finding one takes no lock and
// allocates nothing; the few label sets pay for that by copying the map.
type memo[K comparable, V any] struct {
	resolve func(K) V
	mu      sync.Mutex
	known   atomic.Pointer[map[K]V]
}

func newMemo[K comparable, V any](resolve func(K) V) *memo[K, V] {
	m := &memo[K, V]{resolve: resolve}
	m.known.Store(&map[K]V{})
	return m
}

func (m *memo[K, V]) get(key K) V {
	if value, ok := (*m.known.Load())[key]; ok {
		return value
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	known := maps.Clone(*m.known.Load())
	known[key] = m.resolve(key)
	m.known.Store(&known)
	return known[key]
}

func (m *memo[K, V]) reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.known.Store(&map[K]V{})
}
