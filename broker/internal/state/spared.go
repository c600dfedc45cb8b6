package state

import "sync"

const sparedFile = "spared.json"

// Spared remembers, by front socket, the methods that a driver did not survive
// when the broker called them, so that a restart does not crash it again.
type Spared struct {
	dir Dir

	mu      sync.Mutex
	methods map[string][]string
}

// Spared reads the methods. Without them, each is tried once more.
func (d Dir) Spared() *Spared {
	methods, _ := Load[map[string][]string](d, sparedFile)
	if methods == nil {
		methods = map[string][]string{}
	}
	return &Spared{dir: d, methods: methods}
}

// Of returns the methods of the driver behind a front socket.
func (s *Spared) Of(listen string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.methods[listen]
}

// Set replaces the methods of the driver behind a front socket.
func (s *Spared) Set(listen string, methods []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.methods[listen] = methods; len(methods) == 0 {
		delete(s.methods, listen)
	}
	return Save(s.dir, sparedFile, s.methods)
}
