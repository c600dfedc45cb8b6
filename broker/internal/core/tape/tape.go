package tape

import (
	"slices"
	"sync"

	"github.com/csiward/csiward/internal/lru"
)

// The bounds of one driver's tape.
const (
	maxBytes = 2 << 20
	// For each volume.
	maxCalls       = 32
	maxVolumeBytes = 128 << 10
	// maxCallBytes is for one call with all its attempts. A larger one is left out.
	maxCallBytes = 64 << 10
)

// Tape holds the calls of the volumes that had one most recently. The zero value is empty.
type Tape struct {
	mu      sync.Mutex
	volumes lru.Map[string, *volume]
}

type volume struct {
	// other is the name under which this ID was created, or the ID that this name got.
	other   string
	calls   []*Call
	missing int
	bytes   int
}

// add keeps a call under a volume's ID or name. A nil call is one that was too large to keep.
func (t *Tape) add(id, createdID string, c *Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.volumes.MaxBytes = maxBytes
	v := t.volume(id, 0)
	if createdID != "" && createdID != id {
		created := t.volume(createdID, len(id)+len(createdID))
		v.other, created.other = createdID, id
		t.volumes.Put(createdID, created, created.bytes)
	}
	v.add(c)
	t.volumes.Put(id, v, v.bytes)
}

// volume returns the one that is kept, or else a new one that counts as so many bytes more.
func (t *Tape) volume(id string, more int) *volume {
	const overhead = 256
	if v, found := t.volumes.Get(id); found {
		return v
	}
	return &volume{bytes: overhead + len(id) + more}
}

func (v *volume) add(c *Call) {
	switch last := len(v.calls) - 1; {
	case c == nil:
		v.missing++
		return
	case last >= 0 && v.calls[last].repeats(c):
		v.calls[last].Last = c.Began
		v.calls[last].Times++
		return
	}
	v.calls, v.bytes = append(v.calls, c), v.bytes+c.size()
	for len(v.calls) > maxCalls || v.bytes > maxVolumeBytes && len(v.calls) > 1 {
		// A read goes first, since no later call depends on it.
		i := max(0, slices.IndexFunc(v.calls[:len(v.calls)-1], func(c *Call) bool { return !c.Method.Changes() }))
		v.missing, v.bytes = v.missing+v.calls[i].Times, v.bytes-v.calls[i].size()
		v.calls = slices.Delete(v.calls, i, i+1)
	}
}

// Calls returns the calls of a volume ID or name, oldest first, with those of
// the name or ID that a create tied it to. missing counts the calls that the bounds left out.
func (t *Tape) Calls(id string) (calls []Call, missing int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.volume(id, 0)
	for _, v := range []*volume{own, t.volume(own.other, 0)} {
		for _, c := range v.calls {
			calls = append(calls, *c)
		}
		missing += v.missing
	}
	slices.SortStableFunc(calls, func(a, b Call) int { return a.Began.Compare(b.Began) })
	return calls, missing
}
