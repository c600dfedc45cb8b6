package history

import (
	"container/list"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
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
	// firstErrors has one error for each location, oldest first.
	firstErrors []Failure
	failing     []Failing
	forgotten   int
	bytes       int
}

// end records a call that has just ended.
func (h *history) end(id string, e Entry, failure *Failure) turn {
	v := h.use(id)
	v.add(e)
	if failure != nil {
		v.fail(*failure)
	}
	change := v.track(id, e, time.Now())
	h.fit(id, v)
	return change
}

func (h *history) use(id string) *volume {
	v := h.volumes[id]
	if v == nil {
		if h.volumes == nil {
			h.volumes = map[string]*volume{}
		}
		v = &volume{use: h.byUse.PushBack(id)}
		h.volumes[id] = v
	}
	h.byUse.MoveToBack(v.use)
	return v
}

// fit counts the bytes of a volume that has changed, and forgets others to stay within the bounds.
func (h *history) fit(id string, v *volume) {
	size := len(id) + v.size()
	h.bytes += size - v.bytes
	v.bytes = size

	for len(h.volumes) > maxVolumes || h.bytes > maxBytes {
		oldest := h.byUse.Remove(h.byUse.Front()).(string) //nolint:errcheck // the list holds nothing else
		h.bytes -= h.volumes[oldest].bytes
		delete(h.volumes, oldest)
	}
}

// amend adds a step to the latest call of the method that succeeded at the location.
func (h *history) amend(id, name string, at Location, step Step) {
	v := h.volumes[id]
	if v == nil {
		return
	}
	for i, e := range slices.Backward(v.entries) {
		if e.Method != name || e.Location != at || e.Code != policy.Code_OK.String() || slices.ContainsFunc(e.Steps, step.repeats) {
			continue
		}
		// The call leaves the entry that it shared with those that had no such step.
		if v.entries[i].Count--; e.Count == 1 {
			v.entries = slices.Delete(v.entries, i, i+1)
		}
		e.First, e.Count, e.Steps = e.Last, 1, addStep(slices.Clone(e.Steps), step)
		h.use(id).add(e)
		h.fit(id, v)
		return
	}
}

func (v *volume) add(e Entry) {
	if i := v.repeated(e); i >= 0 {
		e.First, e.Count = v.entries[i].First, v.entries[i].Count+1
		v.entries[i] = e
		return
	}
	if len(v.entries) == maxEntries {
		// Drop a routine entry from the older half if there is one, or else the oldest.
		i := max(0, slices.IndexFunc(v.entries[:maxEntries/2], Entry.Routine))
		v.forgotten += v.entries[i].Count
		v.entries = slices.Delete(v.entries, i, i+1)
	}
	v.entries = append(v.entries, e)
}

// repeated finds the entry that e repeats. Callers interleave their repeats,
// so it looks past other locations and past reads, but never past a change at
// the same location, so that the latest change there stays last.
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
	for _, f := range v.failing {
		size += f.size()
	}
	return size
}

func (h *history) find(q query) []string {
	var ids []string
	for id, v := range h.volumes {
		if slices.ContainsFunc(v.entries, func(e Entry) bool { return e.CreatedID != "" && e.CreatedID == q.text }) {
			ids = append(ids, q.text)
		}
		if slices.ContainsFunc(v.entries, func(e Entry) bool { return q.names(id, e.Location) }) ||
			slices.ContainsFunc(v.firstErrors, func(f Failure) bool { return q.names(id, f.Location) }) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (h *history) of(id string, q query) VolumeHistory {
	found := VolumeHistory{Volume: id, Calls: []Entry{}, Running: []Running{}}
	if id == q.text {
		h.addCreation(&found)
	}
	v := h.volumes[id]
	if v == nil {
		return found
	}
	found.Forgotten = v.forgotten
	for _, e := range v.entries {
		if q.concerns(id, e.Location) {
			found.Calls = append(found.Calls, e)
		}
	}
	if i := slices.IndexFunc(v.firstErrors, func(f Failure) bool { return q.concerns(id, f.Location) }); i >= 0 && found.FirstError == nil {
		found.FirstError = new(v.firstErrors[i])
	}
	return found
}

// addCreation adds the calls that created the volume or snapshot, failed ones too. They
// are kept under the name that was asked for, or under the volume that the snapshot is of.
func (h *history) addCreation(found *VolumeHistory) {
	for id, v := range h.volumes {
		i := slices.IndexFunc(v.entries, func(e Entry) bool { return e.CreatedID == found.Volume })
		if i < 0 || id == found.Volume {
			continue
		}
		create := v.entries[i]
		for _, e := range v.entries {
			if e.Method == create.Method && e.Location == create.Location {
				found.Calls = append(found.Calls, e)
			}
		}
		if i := slices.IndexFunc(v.firstErrors, func(f Failure) bool { return f.Method == create.Method && f.Location == create.Location }); i >= 0 {
			found.FirstError = new(v.firstErrors[i])
		}
		if create.Snapshot != "" && create.Snapshot != id {
			found.SnapshotOf = id
		}
		return
	}
}
