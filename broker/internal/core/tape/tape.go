package tape

import (
	"container/list"
	"slices"
	"sync"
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
	volumes map[string]*volume
	byUse   list.List // of *volume, least recently used first
	bytes   int
}

type volume struct {
	id string
	// other is the name under which this ID was created, or the ID that this name got.
	other   string
	use     *list.Element
	calls   []*Call
	missing int
	bytes   int
}

// add keeps a call under a volume's ID or name. A nil call is one that was too large to keep.
func (t *Tape) add(id, createdID string, c *Call) {
	const volumeOverhead = 256
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.volume(id, volumeOverhead)
	if createdID != "" && createdID != id {
		v.other, t.volume(createdID, volumeOverhead+len(id)+len(createdID)).other = createdID, id
	}
	before := v.bytes
	v.add(c)
	for t.bytes += v.bytes - before; t.bytes > maxBytes; {
		oldest := t.byUse.Remove(t.byUse.Front()).(*volume) //nolint:errcheck // the list holds nothing else
		t.bytes -= oldest.bytes
		delete(t.volumes, oldest.id)
	}
}

func (t *Tape) volume(id string, overhead int) *volume {
	v := t.volumes[id]
	if v == nil {
		if t.volumes == nil {
			t.volumes = map[string]*volume{}
		}
		v = &volume{id: id, bytes: overhead + len(id)}
		v.use, t.volumes[id] = t.byUse.PushBack(v), v
		t.bytes += v.bytes
	}
	t.byUse.MoveToBack(v.use)
	return v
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
	v := t.volumes[id]
	if v == nil {
		return nil, 0
	}
	for _, v := range []*volume{v, t.volumes[v.other]} {
		if v != nil {
			for _, c := range v.calls {
				calls = append(calls, *c)
			}
			missing += v.missing
		}
	}
	slices.SortStableFunc(calls, func(a, b Call) int { return a.Began.Compare(b.Began) })
	return calls, missing
}
