package instance

import (
	"time"

	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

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

// LastLostRead is when the instance last left a read, a listing or a stream unanswered. Any of them can have killed it.
func (s *Set) LastLostRead(id wire.InstanceID) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, _ := s.lostReads.get(id)
	return at
}

func (s *Set) noteRead(in *instance, result wire.Result) {
	if result.Delivery == policy.Delivery_LOST {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lostReads.put(in.id, time.Now())
	}
}
