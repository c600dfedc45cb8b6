package instance

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// Some drivers register a service that they have not set up, such as the
// controller in a node's process, and crash on any call to it. No caller makes
// such a call, so the broker must not make it twice, and not at all where it serves kubelet
// for a driver that was running before it, whose FUSE mounts a crash would end.

// askCapabilities sends one of the broker's own capability calls, unless it has
// crashed the driver before. A skipped call is still forwarded if a caller makes it.
func (s *Set) askCapabilities(c *connection, m *method.Method) wire.Result {
	s.mu.Lock()
	skipped := s.skips(m.Name)
	s.mu.Unlock()
	if skipped {
		return wire.Result{Delivery: policy.Delivery_UNSENT}
	}
	result := c.askWithin(c.ctx, m, requiredCallLimit)
	if result.Delivery == policy.Delivery_LOST && !c.usable() && s.ctx.Err() == nil && m.Name != policy.GetPluginCapabilities {
		s.setSkipped(m, true)
	}
	return result
}

// skips needs s.mu.
func (s *Set) skips(name string) bool {
	_, answered := s.announced[method.Find(name)]
	controller := name == policy.ControllerGetCapabilities || name == policy.GroupControllerGetCapabilities
	return slices.Contains(s.skippedCalls, name) || s.config.ForKubelet && controller && !answered
}

// setSkipped records that the call crashed the instance, or that the driver has answered it after all.
// A call that the driver has answered before is not to blame for a crash.
func (s *Set) setSkipped(m *method.Method, skip bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch _, answered := s.announced[m]; {
	case skip == s.skips(m.Name), skip && answered:
		return
	case skip:
		s.log.Warn("the driver stopped during a call of the broker's own; from now on only callers make it", "method", m.Name)
		s.skippedCalls = append(s.skippedCalls, m.Name)
	default:
		s.skippedCalls = slices.DeleteFunc(s.skippedCalls, func(name string) bool { return name == m.Name })
	}
	go s.reportSkipped() // saving it may hang on a sick disk
}

func (s *Set) reportSkipped() {
	s.notifying.Lock()
	defer s.notifying.Unlock()
	s.mu.Lock()
	skippedCalls, tell := slices.Clone(s.skippedCalls), s.config.OnSkippedCalls
	s.mu.Unlock()
	if tell != nil {
		tell(skippedCalls)
	}
}
