// Package lru is a map that is bounded by count and by bytes, and drops what was stored longest ago.
package lru

import (
	"container/list"
	"iter"
)

// Map needs its user's lock. The zero value is empty and has no bounds.
type Map[K comparable, V any] struct {
	// A bound of 0 is none. The newest entry stays even if it alone is over MaxBytes.
	MaxEntries, MaxBytes int
	// Dropped, if set, is told of each entry that a bound pushes out.
	Dropped func(K, V)

	entries map[K]*entry[K, V]
	order   list.List // of *entry, oldest first
	bytes   int
}

type entry[K comparable, V any] struct {
	key   K
	value V
	bytes int
	place *list.Element
}

// Get does not make the entry any newer.
func (m *Map[K, V]) Get(key K) (value V, found bool) {
	if e := m.entries[key]; e != nil {
		return e.value, true
	}
	return value, false
}

// Put stores the value as the newest. Call it again for a value whose size has changed.
func (m *Map[K, V]) Put(key K, value V, bytes int) {
	e := m.entries[key]
	if e == nil {
		if m.entries == nil {
			m.entries = map[K]*entry[K, V]{}
		}
		e = &entry[K, V]{key: key}
		e.place, m.entries[key] = m.order.PushBack(e), e
	}
	m.order.MoveToBack(e.place)
	m.bytes += bytes - e.bytes
	e.value, e.bytes = value, bytes
	for m.Len() > 1 && (m.MaxEntries > 0 && m.Len() > m.MaxEntries || m.MaxBytes > 0 && m.bytes > m.MaxBytes) {
		oldest := m.at(m.order.Front())
		if m.Delete(oldest.key); m.Dropped != nil {
			m.Dropped(oldest.key, oldest.value)
		}
	}
}

// Delete removes the entry, if there is one.
func (m *Map[K, V]) Delete(key K) {
	if e := m.entries[key]; e != nil {
		m.order.Remove(e.place)
		m.bytes -= e.bytes
		delete(m.entries, key)
	}
}

// Len is the number of entries.
func (m *Map[K, V]) Len() int { return len(m.entries) }

// All yields the entries, oldest first. The map must not change meanwhile.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for place := m.order.Front(); place != nil; place = place.Next() {
			if e := m.at(place); !yield(e.key, e.value) {
				return
			}
		}
	}
}

func (*Map[K, V]) at(place *list.Element) *entry[K, V] {
	return place.Value.(*entry[K, V]) //nolint:errcheck // the list holds nothing else
}
