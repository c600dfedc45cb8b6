package lru_test

import (
	"testing"

	"github.com/csiward/csiward/internal/lru"
)

func TestTheOldestEntriesGoAtEitherBound(t *testing.T) {
	dropped := ""
	m := lru.Map[string, int]{MaxEntries: 3, MaxBytes: 100, Dropped: func(key string, _ int) { dropped += key }}
	for _, step := range []struct {
		why, put      string
		bytes         int
		kept, dropped string
	}{
		{"there is room", "a", 10, "a", ""},
		{"there is room", "b", 10, "ab", ""},
		{"there is room", "c", 10, "abc", ""},
		{"a second Put makes an entry the newest", "a", 10, "bca", ""},
		{"the count is over its bound", "d", 10, "cad", "b"},
		{"an entry has grown up to the bound", "d", 80, "cad", "b"},
		{"an entry has grown past the bound", "d", 81, "ad", "bc"},
		{"the newest stays whatever its size", "e", 500, "e", "bcad"},
	} {
		m.Put(step.put, step.bytes, step.bytes)
		kept := ""
		for key := range m.All() {
			kept += key
		}
		if value, _ := m.Get(step.put); kept != step.kept || dropped != step.dropped || value != step.bytes {
			t.Fatalf("%s: it keeps %q and has dropped %q, want %q and %q; the value is %d", step.why, kept, dropped, step.kept, step.dropped, value)
		}
	}
	m.Delete("e")
	m.Put("f", 0, 50)
	m.Put("g", 0, 50)
	if _, found := m.Get("e"); found || m.Len() != 2 {
		t.Errorf("a deleted entry is found (%v), or its bytes still count: %d entries", found, m.Len())
	}
}
