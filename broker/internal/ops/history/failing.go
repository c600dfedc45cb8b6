package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// Lately is how long a failure counts when no call follows it. Kubelet and the sidecars
// repeat a failed call within five minutes, so after that its pod or claim has gone.
const Lately = 10 * time.Minute

// maxFailing is for each volume. It is more than the pods of a node.
const maxFailing = 256

// Failing is a call that failed the last time that it was made.
type Failing struct {
	Volume string `json:"volumeId"`
	Method string `json:"method"`
	Location
	// Count is the failures in a row, from Since to Last.
	Count int       `json:"count"`
	Since time.Time `json:"since"`
	Last  time.Time `json:"last"`
	// Code and Message are what the caller was last told.
	Code    string `json:"code"`
	Message string `json:"message"`
	// Steps are those of the last call.
	Steps []Step `json:"-"`
}

// Streaks hears when a method begins to fail for a volume, and when it works again.
type Streaks interface {
	Failed(c trace.Call, code policy.Code, message string)
	Recovered(c trace.Call, failures int)
}

func (f Failing) size() int {
	return Entry{Location: f.Location, Message: f.Message, Steps: f.Steps}.size()
}

// transition is what one call has changed. Both fields are zero for most calls.
type transition struct {
	firstFailure bool
	// recoveredFrom counts the failures that the call has put an end to.
	recoveredFrom int
}

// track brings the volume's failing calls up to date with one that has ended.
func (v *volume) track(id string, e Entry, now time.Time) transition {
	ok := e.Code == policy.Code_OK.String()
	// Callers try a read to learn whether the driver has it.
	if ok && len(v.failing) == 0 || e.Code == policy.Code_UNIMPLEMENTED.String() && !changes(e.Method) {
		return transition{}
	}
	v.failing = slices.DeleteFunc(v.failing, func(f Failing) bool { return now.Sub(f.Last) > Lately })
	sameMethod := func(f Failing) bool { return f.Method == e.Method }
	wasFailing := slices.ContainsFunc(v.failing, sameMethod)
	f := Failing{Volume: id, Method: e.Method, Since: now}
	if i := slices.IndexFunc(v.failing, func(f Failing) bool { return sameMethod(f) && f.Name() == e.Name() }); i >= 0 {
		f = v.failing[i]
		v.failing = slices.Delete(v.failing, i, i+1)
	}
	if e.ordered {
		return transition{}
	}
	if ok {
		v.failing = slices.DeleteFunc(v.failing, e.resolves)
		if slices.ContainsFunc(v.failing, sameMethod) {
			return transition{}
		}
		return transition{recoveredFrom: f.Count}
	}
	f.Location, f.Count, f.Last, f.Code, f.Message, f.Steps = e.Location, f.Count+1, now, e.Code, e.Message, e.Steps
	if len(v.failing) == maxFailing {
		v.failing = slices.Delete(v.failing, 0, 1)
	}
	v.failing = append(v.failing, f)
	return transition{firstFailure: !wasFailing}
}

// resolves reports whether the success of e means that no caller will repeat f.
func (e Entry) resolves(f Failing) bool {
	m := method.Find(e.Method)
	switch {
	case m == nil:
		return false
	case m.Delete:
		return true
	case m.SetsUp():
		return f.Method == m.Opposite.Name && f.Name() == e.Name()
	case m.Teardown():
		// A detach with no node is one from every node.
		return f.Name() == e.Name() || m.Subject == method.Stage && f.StagingPath == e.StagingPath || m.Subject == method.Attach && e.Node == ""
	default:
		return false
	}
}

// Failing returns the calls that are failing, those that began to first.
func (r *Recorder) Failing() (failing []Failing) {
	now := time.Now()
	r.mu.Lock()
	for _, v := range r.history.volumes.All() {
		for _, f := range v.failing {
			if now.Sub(f.Last) <= Lately {
				failing = append(failing, f)
			}
		}
	}
	r.mu.Unlock()
	slices.SortFunc(failing, func(a, b Failing) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Volume, b.Volume), cmp.Compare(a.Name(), b.Name()))
	})
	return failing
}

// Incident is a step of a volume's recent calls.
type Incident struct {
	Volume string
	Call   Entry
	Step
}

// Incidents returns the steps of these kinds that calls have had lately, by volume.
func (r *Recorder) Incidents(kinds ...trace.Kind) (found []Incident) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, v := range r.history.volumes.All() {
		for _, e := range v.entries {
			for _, s := range e.Steps {
				if now.Sub(e.Last) <= Lately && slices.Contains(kinds, s.Kind) {
					found = append(found, Incident{Volume: id, Call: e, Step: s})
				}
			}
		}
	}
	slices.SortStableFunc(found, func(a, b Incident) int { return cmp.Compare(a.Volume, b.Volume) })
	return found
}
