package driver

import (
	"sync"

	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
)

// script holds the current cues and counts their use.
type script struct {
	mu       sync.Mutex
	entries  []*entry
	replaced chan struct{}
}

type entry struct {
	cue.Cue
	used, running int
	runningOn     map[string]int // by node ID
}

// hit is a cue that applies to one call.
type hit struct {
	cue.Cue
	entry *entry
	// running and runningOnNode count the calls under this cue at arrival, this one included.
	running, runningOnNode int
	replaced               <-chan struct{}
	refunded               bool
}

func newScript(cues []cue.Cue) *script {
	s := &script{replaced: make(chan struct{})}
	s.replace(cues)
	return s
}

// replace also lets go every call that an earlier cue holds.
func (s *script) replace(cues []cue.Cue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.replaced)
	s.replaced, s.entries = make(chan struct{}), nil
	for _, c := range cues {
		s.entries = append(s.entries, &entry{Cue: c, runningOn: map[string]int{}})
	}
}

// take returns the cues for a call in their listed order. The caller hands them to finish.
func (s *script) take(call *calllog.Call) []*hit {
	s.mu.Lock()
	defer s.mu.Unlock()
	var hits []*hit
	for _, e := range s.entries {
		if !e.Matches(call.Method, call.VolumeID, call.NodeID) || (e.Times > 0 && e.used >= e.Times) {
			continue
		}
		e.used++
		e.running++
		e.runningOn[call.NodeID]++
		hits = append(hits, &hit{Cue: e.Cue, entry: e, running: e.running, runningOnNode: e.runningOn[call.NodeID], replaced: s.replaced})
		call.Faults = append(call.Faults, e.Fault)
	}
	return hits
}

func (s *script) finish(call *calllog.Call, hits []*hit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range hits {
		h.entry.running--
		h.entry.runningOn[call.NodeID]--
		if h.refunded {
			h.entry.used--
		}
	}
}
