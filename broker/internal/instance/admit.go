package instance

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// refusal is why an instance must not serve. Any other error means not yet.
type refusal string

func (r refusal) Error() string { return string(r) }

// nodeInfo is what all instances on a node must agree on.
type nodeInfo struct {
	id       string
	topology map[string]string
}

// join tries to admit the instance until that succeeds or the link is spent.
// A refused one stays connected, as the cause can pass.
func (s *Set) join(in *instance, l *link) bool {
	for pause := firstPause; l.usable(); pause = min(2*pause, longestPause) {
		err := s.admit(in, l)
		if err == nil {
			return true
		}
		if l.usable() {
			s.update(func() {
				in.expectedUntil, in.reason, in.refused = time.Time{}, err.Error(), errors.As(err, new(refusal))
			})
		}
		sleep(l.ctx, pause)
	}
	return false
}

func (s *Set) admit(in *instance, l *link) (err error) {
	if l.about == nil {
		if l.about, err = s.describe(l); err != nil {
			return err
		}
	}
	// Oldest first, so that a restarted broker refuses the same instances.
	s.await(l.ctx, time.Time{}, func() bool {
		return in.admitted || !slices.ContainsFunc(s.instances[:slices.Index(s.instances, in)], (*instance).expected)
	})
	var compared *instance
	for {
		var rival *instance
		s.update(func() {
			in.version = l.about.driver.GetVersion()
			if err = s.conflict(in, l.about.driver.GetName()); err != nil {
				return
			}
			if rival = s.rival(in); rival == nil || rival == compared {
				in.link, in.admitted, in.refused, in.reason, rival = l, true, false, "", nil
			}
		})
		if rival == nil {
			return err
		}
		if err := s.examine(in, l, rival); err != nil {
			return err
		}
		compared = rival
	}
}

// conflict holds what is known of the instance against the others. It needs s.mu.
func (s *Set) conflict(in *instance, name string) error {
	want := s.config.Name
	if s.known != nil {
		want = s.known.driver.GetName()
	}
	if want != "" && name != want {
		return refusal(fmt.Sprintf("it is driver %q, not %q; correct the name or the addresses", name, want))
	}
	if in.admitted || in.node == nil {
		return nil
	}
	for _, other := range s.instances {
		switch {
		case !other.admitted || !other.listed || other.gone || other.node == nil:
		case other.node.id != in.node.id:
			return refusal(fmt.Sprintf("its node ID is %q, but the instance at %s has %q", in.node.id, other.file.Path, other.node.id))
		case !maps.Equal(other.node.topology, in.node.topology):
			return refusal(fmt.Sprintf("its topology is %q, but the instance at %s has %q", in.node.topology, other.file.Path, other.node.topology))
		}
	}
	return nil
}

// rival returns the living instance that a newcomer must be compared with, if
// any. A draining one can no longer be asked, but may have told. It needs s.mu.
func (s *Set) rival(in *instance) *instance {
	if in.admitted {
		return nil
	}
	if serving := s.newest(); serving != nil {
		return serving
	}
	for _, other := range s.instances {
		if other.admitted && other.listed && other.open > 0 && other.node != nil {
			return other
		}
	}
	return nil
}

// examine learns both instances' node, and holds the newcomer back while it
// says that it is not ready and the rival can do the work.
func (s *Set) examine(in *instance, l *link, rival *instance) error {
	s.mu.Lock()
	rivalLink, rivalTold, rivalReady := rival.link, rival.node != nil, rival.ready()
	nodeSpared := s.spares(policy.NodeGetCapabilities)
	s.mu.Unlock()
	if rivalReady {
		if err := l.probe(); err != nil {
			return err
		}
	}
	m := method.Find(policy.NodeGetInfo)
	if !rivalTold && rivalReady && !nodeSpared {
		result := rivalLink.ask(m, briefLimit)
		err := s.learnNode(rival, result)
		if rivalTold = err == nil; !rivalTold && result.Status.Code() != codes.Unimplemented {
			// It may be the very fault that the newcomer was started to cure.
			s.log.Warn("cannot compare node IDs; admitting the new instance", "instance", in.id, "older", rival.id, "error", err)
		}
	}
	if !rivalTold {
		return nil
	}
	result := l.ask(m, patientLimit)
	if result.Status.Code() == codes.Unimplemented {
		result = wire.Result{} // no node ID is another node ID
	}
	return s.learnNode(in, result)
}

func (l *link) probe() error {
	m := method.Find(policy.Probe)
	result := l.ask(m, briefLimit)
	if result.Status.Code() == codes.Unimplemented {
		return nil
	}
	var reply csi.ProbeResponse
	if err := decode(m, result, &reply); err != nil {
		return err
	}
	if ready := reply.GetReady(); ready != nil && !ready.GetValue() {
		return errors.New("its Probe says that it is not ready")
	}
	return nil
}

func (s *Set) learnNode(in *instance, result wire.Result) error {
	var reply csi.NodeGetInfoResponse
	if err := decode(method.Find(policy.NodeGetInfo), result, &reply); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	in.node = &nodeInfo{id: reply.GetNodeId(), topology: reply.GetAccessibleTopology().GetSegments()}
	return nil
}
