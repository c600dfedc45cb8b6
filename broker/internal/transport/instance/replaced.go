package instance

import "github.com/csiward/csiward/broker/internal/csi/wire"

// Replaced reports whether a newer instance was serving when this one's
// connection ended. Its end was then an upgrade, and no death of the driver.
func (s *Set) Replaced(id wire.InstanceID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, replaced := s.replaced.get(id)
	return replaced
}

// noteReplacement runs when an instance's connection has ended. It needs s.mu.
func (s *Set) noteReplacement(in *instance) {
	if newest := s.newest(); newest != nil && newest.file.Born >= in.file.Born {
		s.replaced.put(in.id, struct{}{})
	} else {
		s.replaced.delete(in.id)
	}
}
