// Package story remembers what one driver's operations are doing and have
// done, for status and explain. It is held in memory and bounded.
package story

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/csiward/csiward/broker/internal/plain"
	"github.com/csiward/csiward/broker/internal/trace"
	"github.com/csiward/csiward/plugins/policy"
)

// The bounds of one driver's history.
const (
	maxVolumes = 4096
	maxBytes   = 8 << 20
	// For each volume.
	maxEntries     = 32
	maxFirstErrors = 16
	// For each entry.
	maxSteps = 12
	maxText  = 512
	maxName  = 1024
)

// Recorder is a trace.Observer.
type Recorder struct {
	mu      sync.Mutex
	running list.List // of *operation, oldest first
	history history
}

// Running is an operation that has not ended.
type Running struct {
	Method string `json:"method"`
	Volume string `json:"volumeId"`
	Place
	State      trace.State `json:"state"`
	AgeSeconds float64     `json:"ageSeconds"`
	Steps      []Step      `json:"steps,omitempty"`
}

type operation struct {
	recorder *Recorder
	element  *list.Element
	call     trace.Call
	began    time.Time

	mu    sync.Mutex
	state trace.State
	steps []Step
	// failure is the first error of the driver, which a retry may hide.
	failure *Failure
}

// Begin starts the record of an operation.
func (r *Recorder) Begin(c trace.Call) trace.Operation {
	o := &operation{recorder: r, call: c, began: time.Now(), state: trace.AtDriver}
	r.mu.Lock()
	defer r.mu.Unlock()
	o.element = r.running.PushBack(o)
	return o
}

func (o *operation) Enter(s trace.State) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.state = s
}

func (o *operation) Step(s trace.Step) {
	if s.Kind == trace.Matched || o.call.Volume == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	step := stepOf(s, o.call.Method)
	o.steps = addStep(o.steps, step)
	if o.failure == nil && s.Kind == trace.Sent && s.Code != policy.Code_OK && s.Action != "lookup" {
		o.failure = &Failure{Time: time.Now(), Method: s.Method, Code: step.Code, Message: step.Text}
	}
}

func (o *operation) End(code policy.Code, message string) {
	var entry Entry
	var failure *Failure
	if o.call.Volume != "" {
		entry, failure = o.outcome(code, message)
	}
	r := o.recorder
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running.Remove(o.element)
	if o.call.Volume != "" {
		r.history.add(plain.Clip(o.call.Volume, maxName), entry, failure)
	}
}

func (o *operation) outcome(code policy.Code, message string) (Entry, *Failure) {
	o.mu.Lock()
	defer o.mu.Unlock()
	entry := Entry{
		Method: o.call.Method, Place: placeOf(o.call), First: o.began, Last: o.began, Count: 1,
		Code: code.String(), Message: plain.Clip(message, maxText), TookSeconds: time.Since(o.began).Seconds(), Steps: o.steps,
	}
	failure := o.failure
	if failure == nil && code != policy.Code_OK {
		failure = &Failure{Time: time.Now(), Method: entry.Method, Code: entry.Code, Message: entry.Message}
	}
	if failure != nil {
		failure.Place = entry.Place
	}
	return entry, failure
}

// Running returns the operations under way, oldest first.
func (r *Recorder) Running() []Running {
	r.mu.Lock()
	operations := make([]*operation, 0, r.running.Len())
	for e := r.running.Front(); e != nil; e = e.Next() {
		operations = append(operations, e.Value.(*operation)) //nolint:errcheck // the list holds nothing else
	}
	r.mu.Unlock()

	running := make([]Running, len(operations))
	for i, o := range operations {
		running[i] = o.describe()
	}
	return running
}

func (o *operation) describe() Running {
	o.mu.Lock()
	defer o.mu.Unlock()
	return Running{
		Method: o.call.Method, Volume: plain.Clip(o.call.Volume, maxName), Place: placeOf(o.call),
		State: o.state, AgeSeconds: time.Since(o.began).Seconds(), Steps: slices.Clone(o.steps),
	}
}

// Story is what is remembered of one volume.
type Story struct {
	Volume     string   `json:"volumeId"`
	FirstError *Failure `json:"firstError,omitempty"`
	// Calls are in the order in which each first came.
	Calls []Entry `json:"calls"`
	// Forgotten counts the volume's calls that the bounds pushed out.
	Forgotten int       `json:"forgottenCalls"`
	Running   []Running `json:"running"`
}

// Explain returns the stories of the volumes that the query names: by volume
// ID, pod UID or path. For a pod or a path, the calls for other targets are
// left out.
func (r *Recorder) Explain(query string) []Story {
	q := parseQuery(query)
	running := r.Running()
	r.mu.Lock()
	defer r.mu.Unlock()

	ids := r.history.find(q)
	for _, o := range running {
		if o.Volume != "" && q.names(o.Volume, o.Place) {
			ids = append(ids, o.Volume)
		}
	}
	slices.Sort(ids)
	var stories []Story
	for _, id := range slices.Compact(ids) {
		story := r.history.story(id, q)
		for _, o := range running {
			if o.Volume == id && q.concerns(id, o.Place) {
				story.Running = append(story.Running, o)
			}
		}
		stories = append(stories, story)
	}
	return stories
}
