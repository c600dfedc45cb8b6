package instance

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// Some drivers register a service that they have not set up, such as the
// controller in a node's process, and crash on any call to it. No caller makes
// such a call, so the broker must not make it twice.

// askCapabilities sends one of the broker's own capability calls, unless the
// driver is spared it. Then it is forwarded if a caller makes it.
func (s *Set) askCapabilities(l *link, m *method.Method, d *description) (result wire.Result, asked bool) {
	s.mu.Lock()
	spared := s.spares(m.Name)
	s.mu.Unlock()
	if spared {
		text := "csiward: no instance of the driver is connected, and its answer is not known"
		return wire.Result{Status: status.New(codes.Unavailable, text), Delivery: policy.Delivery_UNSENT}, false
	}
	limit := briefLimit
	if d.offers(m) {
		limit = patientLimit
	}
	result = l.ask(m, limit)
	if result.Delivery == policy.Delivery_LOST && !l.usable() && s.ctx.Err() == nil && m.Name != policy.GetPluginCapabilities {
		s.spare(m)
	}
	return result, true
}

// spares needs s.mu.
func (s *Set) spares(name string) bool { return slices.Contains(s.spared, name) }

// spare blames the call for the instance's end, unless the driver has answered it before.
func (s *Set) spare(m *method.Method) {
	s.changeSpared(func() bool {
		if _, answered := s.announced[m]; answered || s.spares(m.Name) {
			return false
		}
		s.log.Warn("the driver stopped during a call of the broker's own; from now on only callers make it", "method", m.Name)
		s.spared = append(s.spared, m.Name)
		return true
	})
}

// stopSparing is for a call that the driver has answered after all.
func (s *Set) stopSparing(m *method.Method) {
	s.changeSpared(func() bool {
		was := s.spares(m.Name)
		s.spared = slices.DeleteFunc(s.spared, func(name string) bool { return name == m.Name })
		return was
	})
}

func (s *Set) changeSpared(change func() (changed bool)) {
	s.sparing.Lock()
	defer s.sparing.Unlock()
	s.mu.Lock()
	changed, spared, tell := change(), slices.Clone(s.spared), s.config.OnSpared
	s.mu.Unlock()
	if changed && tell != nil {
		tell(spared)
	}
}
