package history

import (
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/internal/lru"
	"github.com/csiward/csiward/plugins/policy"
)

// history has the volumes that had a call most recently.
type history struct {
	volumes lru.Map[string, *volume]
}

type volume struct {
	entries []Entry
	// firstErrors has one error for each location, oldest first.
	firstErrors []Failure
	failing     []Failing
	forgotten   int
}

// end records a call that has just ended.
func (h *history) end(id string, e Entry, failure *Failure) transition {
	v, known := h.volumes.Get(id)
	if !known {
		v = &volume{}
	}
	v.add(e)
	if failure != nil {
		v.fail(*failure)
	}
	change := v.track(id, e, time.Now())
	h.keep(id, v)
	return change
}

// keep stores a volume that has changed, and forgets others to stay within the bounds.
func (h *history) keep(id string, v *volume) {
	h.volumes.MaxEntries, h.volumes.MaxBytes = maxVolumes, maxBytes
	h.volumes.Put(id, v, len(id)+v.size())
}

// endsTrouble reports whether the call's success may end a failure, or a row of errors that a policy has hidden.
func (h *history) endsTrouble(id string, c trace.Call) bool {
	v, known := h.volumes.Get(id)
	if !known || len(v.failing) > 0 {
		return known
	}
	for _, e := range slices.Backward(v.entries) {
		if e.Method == c.Method && e.Location == locationOf(c) {
			return !e.Routine()
		}
	}
	return false
}

// amend adds a step to the latest call of the method that succeeded at the location.
func (h *history) amend(id, name string, at Location, step Step) {
	v, known := h.volumes.Get(id)
	if !known {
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
		v.add(e)
		h.keep(id, v)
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
		if earlier.Method == e.Method || changes(earlier.Method) && changes(e.Method) {
			break
		}
	}
	return -1
}

func changes(name string) bool {
	m := method.Find(name)
	return m != nil && m.Changes()
}

func (v *volume) fail(f Failure) {
	// A failed read, such as stats that the driver lacks, must not hide why a pod does not start or end.
	v.firstErrors = slices.DeleteFunc(v.firstErrors, func(old Failure) bool { return old.Name() == f.Name() && !changes(old.Method) && changes(f.Method) })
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
	for id, v := range h.volumes.All() {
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
	v, known := h.volumes.Get(id)
	if !known {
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
	for id, v := range h.volumes.All() {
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
