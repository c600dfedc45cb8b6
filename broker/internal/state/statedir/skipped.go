package statedir

import (
	"maps"
	"sync"
)

const skippedCallsFile = "spared.json"

// SkippedCalls remembers, by front socket, the methods that crashed a driver
// when the broker called them, so that a restart does not crash it again.
type SkippedCalls struct {
	dir Dir

	mu      sync.Mutex
	methods map[string][]string
	// used is set once there is something to save.
	used bool
}

// SkippedCalls reads the methods. Without them, each is tried once more.
func (d Dir) SkippedCalls() *SkippedCalls {
	methods, _ := Load[map[string][]string](d, skippedCallsFile)
	if methods == nil {
		methods = map[string][]string{}
	}
	return &SkippedCalls{dir: d, methods: methods, used: len(methods) > 0}
}

// Of returns the methods of the driver behind a front socket.
func (s *SkippedCalls) Of(listen string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.methods[listen]
}

// Set replaces the methods of the driver behind a front socket.
func (s *SkippedCalls) Set(listen string, methods []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.methods[listen] = methods; len(methods) == 0 {
		delete(s.methods, listen)
	}
	s.used = true
}

// Save stores the methods.
func (s *SkippedCalls) Save() error {
	s.mu.Lock()
	methods, used := maps.Clone(s.methods), s.used
	s.mu.Unlock()
	if !used {
		return nil
	}
	return Save(s.dir, skippedCallsFile, methods)
}
