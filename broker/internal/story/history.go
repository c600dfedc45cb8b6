package story

import (
	"container/list"
	"slices"

	"github.com/csiward/csiward/broker/internal/method"
)

// history holds the volumes that had a call most recently.
type history struct {
	volumes map[string]*volume
	byUse   list.List // of volume IDs, least recently used first
	bytes   int
}

type volume struct {
	use     *list.Element
	entries []Entry
	// firstErrors has one error for each place, oldest first.
	firstErrors []Failure
	forgotten   int
	bytes       int
}

func (h *history) add(id string, e Entry, failure *Failure) {
	v := h.volumes[id]
	if v == nil {
		if h.volumes == nil {
			h.volumes = map[string]*volume{}
		}
		v = &volume{use: h.byUse.PushBack(id)}
		h.volumes[id] = v
	}
	h.byUse.MoveToBack(v.use)
	v.add(e)
	if failure != nil {
		v.fail(*failure)
	}
	size := len(id) + v.size()
	h.bytes += size - v.bytes
	v.bytes = size

	for len(h.volumes) > maxVolumes || h.bytes > maxBytes {
		oldest := h.byUse.Remove(h.byUse.Front()).(string) //nolint:errcheck // the list holds nothing else
		h.bytes -= h.volumes[oldest].bytes
		delete(h.volumes, oldest)
	}
}

func (v *volume) add(e Entry) {
	if i := v.repeated(e); i >= 0 {
		e.First, e.Count = v.entries[i].First, v.entries[i].Count+1
		v.entries[i] = e
		return
	}
	if len(v.entries) == maxEntries {
		// In the older half, what went well makes room first.
		i := max(0, slices.IndexFunc(v.entries[:maxEntries/2], Entry.Routine))
		v.forgotten += v.entries[i].Count
		v.entries = slices.Delete(v.entries, i, i+1)
	}
	v.entries = append(v.entries, e)
}

// repeated finds the entry that e repeats. Callers interleave their repeats,
// so it looks past other places and past reads, but never past a change at the
// same place: the last word on a place stays last.
func (v *volume) repeated(e Entry) int {
	for i, earlier := range slices.Backward(v.entries) {
		if earlier.Name() != e.Name() {
			continue
		}
		if earlier.repeats(e) {
			return i
		}
		if earlier.Method == e.Method || changes(earlier) && changes(e) {
			break
		}
	}
	return -1
}

func changes(e Entry) bool {
	m := method.Find(e.Method)
	return m != nil && m.Changes()
}

func (v *volume) fail(f Failure) {
	if slices.ContainsFunc(v.firstErrors, func(old Failure) bool { return old.Name() == f.Name() }) {
		return
	}
	if len(v.firstErrors) == maxFirstErrors {
		v.firstErrors = slices.Delete(v.firstErrors, 1, 2) // never the volume's very first
	}
	v.firstErrors = append(v.firstErrors, f)
}

func (v *volume) size() int {
	const overhead = 192
	size := overhead
	for _, e := range v.entries {
		size += e.size()
	}
	for _, f := range v.firstErrors {
		size += f.size()
	}
	return size
}

func (h *history) find(q query) []string {
	var ids []string
	for id, v := range h.volumes {
		if slices.ContainsFunc(v.entries, func(e Entry) bool { return q.names(id, e.Place) }) ||
			slices.ContainsFunc(v.firstErrors, func(f Failure) bool { return q.names(id, f.Place) }) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (h *history) story(id string, q query) Story {
	story := Story{Volume: id, Calls: []Entry{}, Running: []Running{}}
	v := h.volumes[id]
	if v == nil {
		return story
	}
	story.Forgotten = v.forgotten
	for _, e := range v.entries {
		if q.concerns(id, e.Place) {
			story.Calls = append(story.Calls, e)
		}
	}
	if i := slices.IndexFunc(v.firstErrors, func(f Failure) bool { return q.concerns(id, f.Place) }); i >= 0 {
		story.FirstError = new(v.firstErrors[i])
	}
	return story
}
