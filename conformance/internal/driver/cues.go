package driver

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/internal/slice"
)

// cueList has the current cues and counts their use.
type cueList struct {
	mu       sync.Mutex
	entries  []*entry
	replaced chan struct{}
}

type entry struct {
	cue.Cue
	used, running int
	runningOn     map[string]int // by node ID
}

// cueMatch is a cue that applies to one call.
type cueMatch struct {
	cue.Cue
	entry *entry
	// running and runningOnNode count the calls under this cue at arrival, this one included.
	running, runningOnNode int
	replaced               <-chan struct{}
	uncounted              bool
}

func newEntries(cues []cue.Cue) []*entry {
	return slice.Map(cues, func(c cue.Cue) *entry { return &entry{Cue: c, runningOn: map[string]int{}} })
}

// replace sets new cues, and releases every call that waits under an earlier cue.
func (s *cueList) replace(cues []cue.Cue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.replaced)
	s.replaced, s.entries = make(chan struct{}), newEntries(cues)
}

// add puts cues after the current ones, which keep their counts and their waiting calls.
func (s *cueList) add(cues []cue.Cue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries = append(s.entries, newEntries(cues)...)
}

// take returns the cues for a call in their listed order. The caller hands them to finish.
func (s *cueList) take(call *calllog.Call) []*cueMatch {
	s.mu.Lock()
	defer s.mu.Unlock()
	var matches []*cueMatch
	for _, e := range s.entries {
		if !e.Matches(call.Method, call.VolumeID, call.NodeID) || (e.Times > 0 && e.used >= e.Times) {
			continue
		}
		e.used++
		e.running++
		e.runningOn[call.NodeID]++
		c := e.Cue
		c.Message = strings.ReplaceAll(c.Message, "{n}", strconv.Itoa(e.used))
		matches = append(matches, &cueMatch{Cue: c, entry: e, running: e.running, runningOnNode: e.runningOn[call.NodeID], replaced: s.replaced})
		call.Faults = append(call.Faults, e.Fault)
	}
	return matches
}

func (s *cueList) finish(call *calllog.Call, matches []*cueMatch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range matches {
		h.entry.running--
		h.entry.runningOn[call.NodeID]--
		if h.uncounted {
			h.entry.used--
		}
	}
}

func (d *driver) controlHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /cues", cueHandler(d.cueList.replace))
	mux.HandleFunc("POST /cues", cueHandler(d.cueList.add))
	mux.HandleFunc("POST /start-pod", func(w http.ResponseWriter, r *http.Request) {
		if err := d.startPod(r.URL.Query().Get("target")); err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
		}
	})
	mux.HandleFunc("GET /calls", func(w http.ResponseWriter, _ *http.Request) {
		calls, err := calllog.Read(d.backend.Dir())
		if err == nil {
			w.Header().Set("Content-Type", "application/json")
			err = json.NewEncoder(w).Encode(calls)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	return mux
}

func cueHandler(apply func([]cue.Cue)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		cues, err := cue.Read(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		apply(cues)
		w.WriteHeader(http.StatusNoContent)
	}
}
