package instance

import "crypto/sha256"

// digest stands for text of any length that came from outside.
type digest [sha256.Size]byte

func digestOf(text string) digest { return sha256.Sum256([]byte(text)) }

// recent is a map that keeps the last size entries put, and at most twice that.
type recent[K comparable, V any] struct {
	size         int
	newer, older map[K]V
}

func (r *recent[K, V]) put(key K, value V) {
	r.delete(key)
	if r.newer == nil || len(r.newer) >= r.size {
		r.newer, r.older = map[K]V{}, r.newer
	}
	r.newer[key] = value
}

func (r *recent[K, V]) get(key K) (V, bool) {
	if value, ok := r.newer[key]; ok {
		return value, true
	}
	value, ok := r.older[key]
	return value, ok
}

func (r *recent[K, V]) delete(key K) {
	delete(r.newer, key)
	delete(r.older, key)
}
